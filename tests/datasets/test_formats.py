"""Every format gives the same examples."""

import base64
import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from same_train.chat import Message, Picture
from same_train.datasets import json_rows
from same_train.errors import InvalidInput

PROPERTY = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def exchange(question, answer):
    return (Message("user", question), Message("assistant", (answer,)))


def turns(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def llava(question, answer):
    return [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]


def as_url(data):
    return "data:text/plain;base64," + base64.encodebytes(data).decode()


SHAPES = {
    "llava": lambda png: {"image": "r.png", "conversations": llava("<image>\nWhat?", "red")},
    "placeholder missing": lambda png: {"image": "r.png", "conversations": llava("What?", "red")},
    "sharegpt": lambda png: {"images": ["r.png"], "messages": turns("<image>What?", "red")},
    "openai": lambda png: {
        "messages": turns(
            [
                {"type": "image_url", "image_url": {"url": as_url(png)}, "text": None},
                {"type": "text", "image_url": None, "text": "What?"},
            ],
            "red",
        )
    },
    "slots": lambda png: {
        "images": [{"bytes": None, "path": "r.png"}],
        "messages": turns(
            [{"type": "image", "text": None}, {"type": "text", "text": "What?"}],
            [{"type": "text", "text": "red"}],
        ),
    },
    "coin": lambda png: {"question_id": 1, "text": "What?", "image": "r.png", "answer": "red"},
    "votes": lambda png: {"text": "What?", "image": "r.png", "answer": ["pink", "red", "red"]},
    "base64": lambda png: {
        "Picture": base64.b64encode(png).decode(),
        "Question": "What?",
        "Answer": "red",
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_row_shapes(bench, shape):
    path = bench.zip({"rows.json": [SHAPES[shape](bench.red)], "r.png": bench.red})
    assert bench.examples(path, confined=True) == [exchange((Picture(bench.red), "What?"), "red")]


ROWS = [
    {"picture": "r.png", "question": "Quoi, là?", "answer": 3},
    {"picture": None, "question": "Two\nlines", "answer": 0},
]
LINES = [json.dumps(row) for row in ROWS]
TEXTS = [
    ("a.json", "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n")),
    ("a.json", json.dumps({"version": 1, "data": ROWS})),
    ("a.json", json.dumps({"train": ROWS, "test": ROWS})),
    ("a.json", "\n".join(LINES)),
    ("a.jsonl", "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n"),
    ("a.jsonl", "\n".join(json.dumps(row, indent=1) for row in ROWS)),
    ("a.csv", 'picture,question,answer\nr.png,"Quoi, là?",3\n,"Two\nlines",0'),
    ("a.csv", '\ufeffImage;QUESTION;Answer \r\nr.png;Quoi, là?;3\r\n;;\r\n;"Two\r\nlines";0\r\n'),
    ("a.csv", 'My, export\n\nFile Name, Prompt, Label,\nr.png, "Quoi, là?", 3,\n,"Two\nlines",0'),
    ("a.tsv", 'Questions\npicture\tquestion\tanswer\n./r.png\tQuoi, là?\t3\n\t"Two\nlines"\t0'),
]


@pytest.mark.parametrize(("name", "text"), TEXTS)
def test_file_forms(bench, name, text):
    expected = [exchange((Picture(bench.red), "Quoi, là?"), "3"), exchange(("Two\nlines",), "0")]
    files = {name: text, "r.png": bench.red}
    assert bench.examples(bench.zip(files), confined=True) == expected
    assert bench.examples(bench.folder(files) / name) == expected
    assert bench.examples(bench.file("data/blob", text)) == expected


def test_hugging_face_parquet_holds_pictures_and_class_names(bench):
    features = {"label": {"names": ["blue", "red"], "_type": "ClassLabel"}}
    data = bench.parquet(
        [{"image": {"bytes": bench.red, "path": "gone.png"}, "label": 1}],
        {"huggingface": json.dumps({"info": {"features": features}})},
    )
    for path in (bench.file("upload", data), bench.zip({"data/train-00000-of-1.parquet": data})):
        [(question, answer)] = bench.examples(path, confined=True)
        assert (question.pictures, answer.text) == ([Picture(bench.red)], "red")


def test_answers_that_are_not_text(bench):
    values = [0, 2.5, False, [1, 2, 3, 4], {"type": "é"}]
    path = bench.file("a.json", [{"question": "q", "answer": value} for value in values])
    assert bench.answers(path) == ["0", "2.5", "false", "[1, 2, 3, 4]", '{"type": "é"}']
    floats = bench.parquet([{"question": "q", "answer": value} for value in (2.0, 2.5)])
    assert bench.answers(bench.file("a.parquet", floats)) == ["2", "2.5"]


def test_turns_keep_their_pictures_and_weights(bench):
    first, second = turns("Look\n<image>", "a"), turns("Is <image> like it?", "b")
    first[1]["weight"] = 0
    row = {"system": "Be brief", "images": ["r.png", "b.png"], "messages": first + second}
    path = bench.zip({"a.json": [row], "r.png": bench.red, "b.png": bench.blue})
    assert bench.examples(path) == [
        (
            Message("system", ("Be brief",)),
            Message("user", ("Look", Picture(bench.red))),
            Message("assistant", ("a",), supervised=False),
            *exchange(("Is ", Picture(bench.blue), " like it?"), "b"),
        )
    ]


def test_a_placeholder_inside_a_sentence_stays_text(bench):
    path = bench.file("a.json", [{"messages": turns("Is <image> a tag?", "<image> is")}])
    assert bench.examples(path) == [exchange(("Is <image> a tag?",), "<image> is")]


def test_alpaca_rows(bench):
    row = {"instruction": "Add", "input": "1 2", "output": "3", "history": [["Hi", "Hello"]]}
    expected = exchange(("Hi",), "Hello") + exchange(("Add\n1 2",), "3")
    assert bench.examples(bench.file("a.json", [row])) == [expected]


LETTERS = st.sampled_from(',;\t|"\\\n {}[]') | st.characters(codec="utf-8", min_codepoint=32)
CELLS = st.text(LETTERS, min_size=1, max_size=20).map(str.strip).filter(bool)


@PROPERTY
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_text_survives_every_format(bench, monkeypatch, pairs, separator):
    # Every value then crosses the end of the buffer.
    monkeypatch.setattr(json_rows, "_CHUNK", 3)
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=separator).writerows([("question", "answer"), *pairs])
    rows = [{"messages": turns(*pair)} for pair in pairs]
    files = {
        "a.csv": sheet.getvalue(),
        "a.json": [{"conversations": llava(*pair)} for pair in pairs],
        "a.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        "a.parquet": bench.parquet(rows),
    }
    expected = [exchange((question,), answer) for question, answer in pairs]
    assert bench.examples(bench.zip(files)) == expected * len(files)


KEYS = st.sampled_from(
    [
        "messages",
        "role",
        "content",
        "type",
        "text",
        "image",
        "image_url",
        "url",
        "question",
        "answer",
        "answers",
        "instruction",
        "input",
        "history",
        "system",
        "weight",
        "split",
    ]
)
LEAVES = st.sampled_from(["user", "assistant", "text", "image", "<image>", "data:,", "[]", "\0"])
VALUES = st.recursive(
    LEAVES | st.none() | st.integers() | st.floats() | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
TURNS = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": VALUES})
ANY_ROW = st.dictionaries(KEYS, VALUES, max_size=4) | st.fixed_dictionaries(
    {"messages": st.lists(TURNS, max_size=3)}, optional={"image": VALUES}
)


@PROPERTY
@given(st.lists(ANY_ROW, min_size=1, max_size=4))
def test_any_row_is_learnable_or_refused(bench, rows):
    for row in rows:
        with suppress(InvalidInput):
            for example in bench.examples(bench.file("a.json", [row])):
                assert any(m.role == "assistant" and m.supervised and m.text for m in example)


@PROPERTY
@given(st.integers(0, 2000), st.integers(1, 255))
def test_a_damaged_zip_is_refused_or_read_right(bench, position, flip):
    rows = [{"question": "q", "answer": "a", "image": "r.png"}]
    data = bytearray(bench.zip({"a.json": rows, "r.png": bench.red}).read_bytes())
    data[position % len(data)] ^= flip
    with suppress(InvalidInput):
        examples = bench.examples(bench.file("upload", bytes(data)), confined=True)
        assert examples == [exchange((Picture(bench.red), "q"), "a")]
