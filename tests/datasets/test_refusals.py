import json

import pytest

from same_train.datasets.limits import DatasetLimits
from same_train.errors import ContextTooLong, InvalidDataset

GOOD = {"question": "q", "answer": "a"}


def test_every_bad_row_is_listed_with_its_cause(bench):
    def check(conversation):
        if len(conversation[0].text) > 50:
            raise ContextTooLong("60 tokens is too long")

    rows = [
        GOOD,
        GOOD | {"image": "gone\x1b[2J.png"},
        GOOD | {"answer": " "},
        GOOD | {"image": "cut.png"},
        GOOD | {"question": "q" * 60},
        GOOD | {"question": "<image>\nq"},
        GOOD | {"question": "<image><image>q", "image": "r.png"},
        GOOD | {"image": "https://example.invalid/a.png"},
        {"messages": [{"role": "user", "content": "q"}]},
    ]
    text = "\n".join(map(json.dumps, rows)) + "\n\n{broken\n7"
    path = bench.zip({"a.jsonl": text, "r.png": bench.red, "cut.png": bench.red[:45]})
    assert bench.refusal(path, check=check).replace("a.jsonl, ", "").splitlines() == [
        "The dataset has 10 problems:",
        r"row 2: picture not found: gone\x1b[2J.png",
        "row 3: the answer is empty",
        "row 4: the picture is truncated or damaged: cut.png",
        "row 5: 60 tokens is too long",
        "row 6: the text has a place for a picture (<image>), but the row names none",
        "row 7: the numbers of <image> placeholders and of pictures differ: 2 and 1",
        "row 8: pictures are not downloaded; put the file in the dataset: "
        "https://example.invalid/a.png",
        "row 9: the last question has no answer",
        "row 11: not valid JSON: Expecting property name enclosed in double quotes",
        "row 12: a row must be a JSON object",
    ]


def test_many_bad_rows_become_ranges(bench):
    bad = {*range(2, 1001), 1500, *range(2000, 3001, 2)}
    lines = ["q," if row in bad else "q,a" for row in range(2, 3002)]
    message = bench.refusal(bench.file("a.csv", "\n".join(["question,answer", *lines])))
    assert message.endswith(
        "a.csv, row 21: the answer is empty\n"
        "likewise a.csv, rows 22-1000, 1500, 2000-3000 in steps of 2"
    )


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "question,answer\né,a".encode("cp1252"), "a.csv: the text is not UTF-8"),
        ("a.csv", "question,answer\nq,a".encode("utf-16"), "a.csv: the text is not UTF-8"),
        ("a.csv", "Title\nquestion,answer\nq, more,a", "row 3: more cells than columns"),
        ("a.csv", 'question,answer\n"q,a\nq,a', "row 2: a quotation mark is unmatched"),
        ("a.csv", "question,Answer,answer\nq,a,b", "two columns have the same name"),
        ("a.csv", "question,verdict\nq,a", "the header lacks a column"),
        ("a.csv", "q,a\nq,a", "no header row"),
        ("blob", '// Notes\n{\n"messages": [\n]}', "The file begins: // Notes"),
        ("a.csv", "question,answer\n", "there are no train examples"),
        ("a.json", json.dumps([GOOD, GOOD])[:-1], "row 3: not valid JSON"),
        ("a.json", "[" * 100_000, "nested past the limit"),
        ("a.json", [GOOD | {"answer": "\ud83d"}], "broken Unicode"),
        ("a.json", "", "the file is empty"),
        ("a.parquet", b"PAR1 and no more", "Parquet file is truncated"),
        ("a.zip", b"PK\x03\x04 and no more", "a.zip: the zip is truncated"),
        ("a.xlsx", b"PK\x03\x04", "export the sheet as CSV"),
        ("../\x1ba.png", b"\x89PNG\0", r"\x1ba.png: not a zip"),
    ],
)
def test_an_unreadable_upload_is_named_with_its_cause(bench, name, content, words):
    assert words in bench.refusal(bench.file("stored", content), name=name, confined=True)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["../a.png"], "a path leaves the archive: ../a.png"),
        (["x\\..\\..\\a.png"], "a path leaves the archive"),
        (["/a.png"], "a path leaves the archive"),
        (["test.json"], "named for another split"),
        (["train/1.png", "test/1.png"], "no examples were found"),
        (["cat/x/1.png", "dog/y/1.png"], "class is ambiguous"),
    ],
)
def test_a_zip_that_cannot_be_learned(bench, names, words):
    assert words in bench.refusal(bench.zip(dict.fromkeys(names, bench.red)), confined=True)


def test_a_picture_is_not_taken_from_another_split(bench):
    path = bench.zip({"train.json": [GOOD | {"image": "1.png"}], "test/1.png": bench.red})
    assert "picture not found: 1.png" in bench.refusal(path)


def test_an_upload_reads_nothing_beside_itself(bench):
    secret = bench.file("secret.png", bench.red)
    references = ["secret.png", "../secret.png", "link.png"]
    rows = [GOOD | {"image": reference} for reference in references]
    folder = bench.folder({"a.json": rows})
    (folder / "link.png").symlink_to(secret)
    for path in (bench.file("a.json", rows), bench.zip({"a.json": rows}), folder):
        assert "3 problems" in bench.refusal(path, confined=True)
    absolute = bench.file("a.json", [GOOD | {"image": str(secret)}])
    assert bench.answers(absolute) == ["a"]
    with pytest.raises(InvalidDataset, match="path leaves the upload"):
        bench.examples(absolute, confined=True)


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("unpacked_bytes", 100_000, "unpacks past the limit of 100,000 bytes"),
        ("entries", 1, "limit of 1 files"),
        ("rows", 1, "limit of 1 rows"),
        ("row_characters", 1000, "limit of 1,000 characters"),
        ("json_nesting", 1, "limit of 1 levels"),
        ("pictures_per_example", 1, "limit of 1 pictures"),
        ("picture_bytes", 10, "limit of 10 bytes"),
        ("pixels", 63, "limit of 63 pixels"),
    ],
)
def test_limits(bench, limit, value, words):
    rows = [GOOD | {"images": ["r.png"] * 2}, GOOD | {"question": "q" * 200_000}]
    path = bench.zip({"a.json": rows, "r.png": bench.red})
    assert bench.answers(path) == ["a", "a"]
    assert words in bench.refusal(path, limits=DatasetLimits(**{limit: value}))
