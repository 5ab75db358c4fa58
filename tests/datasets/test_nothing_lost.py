"""What a row holds is learned, or the row is refused. Nothing is dropped in silence."""

import io

import pyarrow
import pyarrow.parquet
import pytest


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Label it.", "text": "Fine day", "label": "a"},
        {"instruction": "Label it.", "context": "Fine day", "response": "a"},
        {"question": "Label it.", "passage": "Fine day", "answer": "a"},
        {"prompt": "Label it.", "input": "Fine day", "text": "Fine day", "output": "a"},
    ],
)
def test_the_material_of_a_question_is_kept(bench, row):
    for file in (bench.file("rows.json", [row]), bench.file("r.parquet", bench.parquet([row]))):
        assert bench.examples(file)[0][0].text == "Label it.\nFine day"


def test_a_picture_in_an_unknown_column_is_pointed_out(bench):
    table = bench.file("rows.csv", "scan,question,answer\n1.PNG,What?,a\n")
    assert "call it 'image': scan" in bench.refusal(table)
    row = {"image_1": {"bytes": bench.red}, "question": "What?", "answer": "a"}
    assert "image1" in bench.refusal(bench.file("rows.parquet", bench.parquet([row])))


@pytest.mark.parametrize(
    ("folders", "learned"), [(["invalid", "valid"], 2), (["train", "valid"], 1)]
)
def test_a_class_is_not_taken_for_a_split(bench, folders, learned):
    table = "file_name,label\n" + "".join(f"{name}/1.png,{name}\n" for name in folders)
    files = {"metadata.csv": table} | {f"{name}/1.png": bench.red for name in folders}
    assert bench.answers(bench.folder(files)) == folders[:learned]


def test_a_file_of_settings_is_not_taken_for_the_training_split(bench):
    files = {"data.json": [{"question": "What?", "answer": "a"}], "train_config.json": {"lr": 1}}
    assert bench.answers(bench.folder(files)) == ["a"]


def test_a_picture_that_is_both_listed_and_inline_counts_once(bench):
    content = [{"type": "image", "image": "1.png"}, {"type": "text", "text": "What?"}]
    turns = [{"role": "user", "content": content}, {"role": "assistant", "content": "a"}]
    files = {"rows.json": [{"image": "1.png", "messages": turns}], "1.png": bench.red}
    assert len(bench.examples(bench.folder(files))[0][0].pictures) == 1


def test_answers_are_learned_as_they_were_written(bench):
    rows = [{"question": "What?", "answer": answer} for answer in (["milk", "eggs"], ["milk"])]
    assert bench.answers(bench.file("rows.json", rows)) == ['["milk", "eggs"]', "milk"]
    columns = {"question": ["What?"], "answer": pyarrow.array([3.8], pyarrow.float32())}
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    assert bench.answers(bench.file("rows.parquet", file.getvalue())) == ["3.8"]
