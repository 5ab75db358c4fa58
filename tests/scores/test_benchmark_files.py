"""Small files in the shapes that each benchmark's scripts read."""

import json
from pathlib import Path

import pytest
from PIL import Image

from same_train.chat import Picture
from same_train.datasets.store import Dataset
from same_train.errors import InvalidDataset
from same_train.scores.benchmark import read_benchmark

EXAMPLES = Path(__file__).parents[2] / "examples"
TEN = ["nokia"] * 2 + ["toshiba"] * 8


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def draw(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4), "red").save(path)


def lesson(image, question="<image>\nWhat?", answer="A"):
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    return {"id": "1", "image": image, "conversations": turns}


def add_task(instructions, pictures, name, training, test, *rows):
    image = f"./{name}/images/1.jpg"
    draw(pictures / image)
    write(instructions / name / training, [lesson(image)])
    common = {"question_id": "7", "image": image, "text": "What?"}
    write(instructions / name / test, [common | row for row in rows or [{"answer": "A"}]])


def named(path, name, pictures=None):
    return next(task for task in read_benchmark(path, pictures) if task.name == name)


def scored(task, *answers):
    task.check()
    return task.score(answers, [question.reference for question in task.questions()])


@pytest.fixture
def coin(tmp_path):
    trees = tmp_path / "playground/Instructions_Original", tmp_path / "cl_dataset"
    for name in ("ScienceQA", "ImageNet", "GQA", "OCRVQA"):
        add_task(*trees, name, "train.json", "test.json")
    for name in ("TextVQA", "VizWiz", "VQAv2"):
        add_task(*trees, name, "train.json", "val.json", {"answer": "Nokia"})
        write(trees[0] / name / "test.json", [{"question_id": "8", "text": "Unlabelled?"}])
    box = {"answer_bbox": "[0.2,0.2,0.6,0.6]", "origin_answer_bbox": "[9,9,9,9]", "size": [4, 4]}
    add_task(*trees, "Grounding", "train.json", "test.json", box)
    key = {"dataset_type": "val", "data": [{"question_id": 7, "answers": TEN}]}
    write(trees[1] / "TextVQA/TextVQA_0.5.1_val.json", key)
    return trees[0]


def test_coin(coin, tmp_path):
    answers = {
        **{"ScienceQA": "A. gas", "TextVQA": "Toshiba.", "ImageNet": "An A", "GQA": "a."},
        **{"VizWiz": "NOKIA", "Grounding": "[0.2, 0.2, 0.6, 0.5]", "VQAv2": "nokia", "OCRVQA": "a"},
    }
    for path in (tmp_path, coin):
        tasks = read_benchmark(path)
        assert [task.name for task in tasks] == list(answers)
        assert [scored(task, answers[task.name]) for task in tasks] == [100] * 8


def test_textvqa_has_ten_answers_in_its_key_or_in_its_rows(coin, tmp_path):
    assert scored(named(coin, "TextVQA"), "Nokia") == pytest.approx(60)
    (tmp_path / "cl_dataset/TextVQA/TextVQA_0.5.1_val.json").unlink()
    with pytest.raises(InvalidDataset, match=r"TextVQA_0.5.1_val.json is missing"):
        named(coin, "TextVQA").check()
    (coin / "TextVQA/val.json").unlink()
    row = {"question_id": 7, "question": "Brand?", "text": "Brand? Be brief.", "answers": TEN}
    write(coin / "TextVQA/valid.json", {"data": [row]})
    [question] = named(coin, "TextVQA").questions()
    assert (question.conversation[0].text, question.reference.text) == (row["text"], "toshiba")
    assert scored(named(coin, "TextVQA"), "Nokia") == pytest.approx(60)


def test_the_picture_goes_first_and_a_question_may_have_none(coin, tmp_path):
    image = "ScienceQA/images/1.jpg"
    write(coin / "ScienceQA/train.json", [lesson(image, "Which?\n<image>")])
    row = {"question_id": "1", "text": "Which?\n<image>", "answer": "B"}
    write(coin / "ScienceQA/test.json", [row | {"image": f"{image}.jpg"}, row])
    task = named(coin, "ScienceQA")
    task.import_training(tmp_path / "stored")
    pictured = (Picture((tmp_path / "cl_dataset" / image).read_bytes()), "Which?")
    with Dataset(tmp_path / "stored") as dataset:
        assert [[turn.parts for turn in turns] for turns in dataset] == [[pictured, ("A",)]]
    asked = [[turn.parts for turn in question.conversation] for question in task.questions()]
    assert asked == [[pictured], [("Which?",)]]


def test_pictures_may_lie_anywhere(coin, tmp_path):
    elsewhere = (tmp_path / "cl_dataset").rename(tmp_path / "elsewhere")
    with pytest.raises(InvalidDataset, match="picture not found"):
        named(coin, "GQA").check()
    assert scored(named(coin, "GQA", elsewhere), "a") == 100


@pytest.mark.parametrize(
    ("file", "rows", "message"),
    [
        ("train.json", None, r"^GQA: .*GQA/train.json is missing"),
        ("test.json", None, r"^GQA: .*GQA/test.json is missing"),
        ("test.json", [], "has no rows"),
        (
            "train.json",
            [lesson("GQA/2.jpg"), lesson("GQA/images/1.jpg"), lesson("GQA/3.jpg")],
            r"2 problems:\ntrain.json, row 1: picture not found in .*: GQA/2.jpg\n.*row 3",
        ),
        ("test.json", [{"text": "?", "image": "2.jpg", "answer": "no"}], "row 1: picture not"),
        ("test.json", [{"question_id": 1, "text": "?", "image": "GQA/images/1.jpg"}], "no answer"),
    ],
)
def test_check_names_what_is_wrong(coin, file, rows, message):
    (coin / "GQA" / file).unlink()
    if rows is not None:
        write(coin / "GQA" / file, rows)
    with pytest.raises(InvalidDataset, match=message):
        named(coin, "GQA").check()
    named(coin, "OCRVQA").check()


def test_ucit(tmp_path):
    trees = tmp_path / "instructions", tmp_path / "datasets"
    for name, training in [
        *[("ImageNet-R", "train.json"), ("ArxivQA", "train_4w.json"), ("IconQA", "train.json")],
        ("CLEVR-Math", "train_4w.json"),
    ]:
        add_task(*trees, name, training, "test_3000.json")
    captions = [(2, "a cat"), (1, "a dog"), (1, "a dog that runs through a field"), (2, "cats")]
    annotations = [{"image_id": number, "caption": text} for number, text in captions]
    draw(trees[1] / "2.jpg")
    for name, training, pictures in [
        ("VizWiz", "train.json", [{"id": 1}, {"id": 2}]),
        (
            "Flickr30k",
            "train_brief_4w.json",
            [{"id": n, "file_name": f"{3 - n}.jpg"} for n in (1, 2)],
        ),
    ]:
        add_task(*trees, name, training, "test_3000.json", {"answer": "x"}, {"image": "2.jpg"})
        key = {"images": pictures, "annotations": annotations}
        write(trees[0] / name / "val_coco_type_3000.json", key)

    tasks = read_benchmark(tmp_path)
    order = ["ImageNet-R", "ArxivQA", "VizWiz", "IconQA", "CLEVR", "Flickr30k"]
    assert [task.name for task in tasks] == order
    assert [scored(tasks[at], "a") for at in (0, 1, 3, 4)] == [100] * 4
    dog, cat = ("a dog", "a dog that runs through a field"), ("a cat", "cats")
    assert [question.reference.texts for question in tasks[2].questions()] == [dog, cat]
    assert [question.reference.texts for question in tasks[5].questions()] == [cat, dog]
    assert tasks[2].max_tokens > len(dog[1])
    assert scored(tasks[2], "dog runs", "cat") > scored(tasks[2], "cat", "dog runs") == 0


def test_trigap_is_told_from_ucit_by_its_files(tmp_path):
    trees = tmp_path, tmp_path / "images"
    add_task(*trees, "IconQA", "train_sub.json", "test_3000.json")
    # ChemVQA repeats its question ids.
    rows = {"answer": "A"}, {"answer": "B"}
    add_task(*trees, "ChemVQA", "train_standard_4w.json", "test_standard_3k.json", *rows)
    row = {"answer": ["1999", "in 1999"]}
    add_task(*trees, "DocVQA", "train_converted_sub.json", "val_converted.json", row)
    assert " ".join(task.name for task in read_benchmark(tmp_path)) == (
        "PMCVQA DocVQA ChartQA IconQA InfographicVQA ArxivQA Roadside ChemVQA FloodNetVQA CLEVR"
    )
    assert scored(named(tmp_path, "ChemVQA"), "a", "b") == 100
    assert scored(named(tmp_path, "DocVQA"), "1000") == 25


def test_a_suite_of_the_examples(tmp_path):
    write(tmp_path / "suite.json", [{"name": n, "metric": "exact"} for n in ("grocery", "banking")])
    for name in ("grocery", "banking"):
        (tmp_path / name).symlink_to(EXAMPLES / name)
    grocery, banking = read_benchmark(tmp_path)
    assert scored(grocery, *["avocado"] * 96) == pytest.approx(100 / 12)
    assert scored(grocery, *["Avocado"] * 96) == 0
    [turn] = next(grocery.questions()).conversation
    assert turn.pictures == [Picture((EXAMPLES / "grocery/images/test_000.jpg").read_bytes())]
    banking.import_training(tmp_path / "stored")
    with Dataset(tmp_path / "stored") as dataset:
        assert len(dataset) == 256


def own_task(folder, metric, **answer):
    write(folder / "suite.json", [{"name": "own", "metric": metric, "test": "held.json"}])
    for file in ("train.json", "held.json"):
        write(folder / "own" / file, [{"question": "What?", **answer}])
    return read_benchmark(folder)[0]


@pytest.mark.parametrize(
    ("metric", "right", "answer"),
    [
        ("json", {"answer": ["a", "b"]}, '["a","b"]'),
        ("iou", {"answer": [0, 0, 2, 2]}, "0 0 2 1"),
        ("iou", {"answers": [[0, 0, 2, 2], [5, 5, 6, 6]]}, "5 5 6 6"),
        ("exact", {"answer": 0}, "0"),
        ("exact", {"answer": ["a", "b"]}, "b"),
        ("vqa", {"answers": [{"answer": text} for text in TEN]}, "toshiba"),
    ],
)
def test_a_suite_takes_any_form_of_answer(tmp_path, metric, right, answer):
    assert scored(own_task(tmp_path, metric, **right), answer) == 100


@pytest.mark.parametrize("metric", ["json", "iou", "grounding", "letter", "vqa"])
def test_a_reference_that_nothing_could_match_is_refused(tmp_path, metric):
    with pytest.raises(InvalidDataset, match=r"held\.json, row 1: (the answer is not|VQA)"):
        own_task(tmp_path, metric, answer="a leek").check()


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (None, "no suite.json, and no task folders of CoIN"),
        ([], "one or more tasks"),
        ([{"name": "a", "metric": "exact"}] * 2, "each once"),
        ([{"name": "a", "metric": "bleu"}], "task 1, metric: 'bleu' is not one of exact"),
        ([{"name": "a b", "metric": "exact"}], "task 1, name: a task's name is"),
    ],
)
def test_a_folder_that_is_no_benchmark(tmp_path, listing, message):
    if listing is not None:
        write(tmp_path / "suite.json", listing)
    with pytest.raises(InvalidDataset, match=message):
        read_benchmark(tmp_path)
