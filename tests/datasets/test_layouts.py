"""Which files of a folder or a zip are learned, and where their pictures are found."""

import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from same_train.chat import Picture
from same_train.datasets.bundle import bundle

EXAMPLES = Path(__file__).parents[2] / "examples"


def table(answer, picture=""):
    return f"picture,question,answer\n{picture},What?,{answer}\n"


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["cat/1.png", "dog/test_2.png", "preview.png"], ["cat", "dog"]),
        (["my test/cat/1.png", "my test/dog/1.png", "__MACOSX/cat/._1.png"], ["cat", "dog"]),
        (["train/cat/1.png", "train/dog/1.png", "val/owl/1.png", "test/1.png"], ["cat", "dog"]),
        (["cat/train/1.png", "dog/train/1.png", "owl/test/1.png"], ["cat", "dog"]),
        (["cat/images/1.png", "dog/images/1.png"], ["cat", "dog"]),
        (["test tube/1.png", "train/1.png", "truck/1.png"], ["test tube", "train", "truck"]),
        (["invalid/1.png", "valid/1.png", "test/1.png"], ["invalid", "valid"]),
        (["top\\cafe\u0301\\1.PNG", "top\\thé\\1.png"], ["café", "thé"]),
    ],
)
def test_class_folders(bench, names, labels):
    files = dict.fromkeys(names, bench.red) | {"info.json": {"version": 1}, "README.md": "Hello"}
    assert bench.answers(bench.zip(files), confined=True) == labels
    assert bench.answers(bench.folder(files)) == labels


@pytest.mark.parametrize(
    ("used", "skipped"),
    [
        (["train.csv"], ["test.csv", "validation.csv"]),
        (["test data/blood_test_train.csv"], ["test data/blood_test_val.csv"]),
        (["Train/part1.csv", "Train/part2.csv"], ["Test/part1.csv", "dev/part1.csv"]),
        (["contest.csv", "latest.csv"], ["TestSet.csv", "val2014.csv"]),
    ],
)
def test_other_splits_are_not_trained_on(bench, used, skipped):
    path = bench.zip({name: table(name) for name in used + skipped})
    assert bench.answers(path) == used
    assert (list(bench.summary.files_used), list(bench.summary.files_skipped)) == (used, skipped)
    assert bench.answers(path, split="test")[0] == skipped[0]


def test_a_split_column_is_obeyed(bench):
    path = bench.file("a.csv", "text,label,split\nq,a,train\nq,b,test\nq,c,")
    assert bench.answers(path) == ["a", "c"]


@pytest.mark.parametrize(
    "tables",
    [
        {
            "train/metadata.csv": "file_name,text\n1.png,red",
            "test/metadata.csv": "file_name,text\n1.png,blue",
        },
        {"metadata.csv": "file_name,label\ntrain/1.png,red\ntest/1.png,blue"},
    ],
)
def test_imagefolder(bench, tables):
    path = bench.zip({"train/1.png": bench.red, "test/1.png": bench.blue, **tables})
    [(question, answer)] = bench.examples(path)
    assert (question.pictures, answer.text) == ([Picture(bench.red)], "red")


@pytest.mark.parametrize(
    ("reference", "stored"),
    [
        ("images\\a.png", "top/notes/images/a.png"),
        ("a.png", "top/notes/images/a.png"),
        ("../photos/a.png", "top/photos/a.png"),
        ("photos/a.PNG", "top/Photos/A.png"),
        ("é.png", unicodedata.normalize("NFD", "top/notes/é.png")),
    ],
)
def test_pictures_are_found(bench, reference, stored):
    path = bench.zip({"top/notes/a.csv": table("red", reference), stored: bench.red})
    assert bench.examples(path, confined=True)[0][0].pictures == [Picture(bench.red)]


def test_utf8_names_in_a_zip_that_does_not_say_so(bench):
    data = bench.zip({"a.csv": table("red", "é.png"), "XX.png": bench.red}).read_bytes()
    assert bench.answers(bench.file("mac.zip", data.replace(b"XX.png", "é.png".encode()))) == [
        "red"
    ]


@pytest.mark.parametrize(
    ("task", "pictures", "classes"), [("grocery", 256, 12), ("banking", 0, 10)]
)
def test_the_examples(bench, task, pictures, classes):
    assert len(bench.examples(EXAMPLES / task)) == 256
    assert (bench.summary.pictures, bench.summary.distinct_answers) == (pictures, classes)
    assert len(bench.examples(EXAMPLES / task, split="test")) == 96


def test_a_bundle_holds_what_training_needs_and_no_more(bench):
    outside = bench.file("elsewhere/b.png", bench.blue)
    rows = table("red", "r.png") + f"{outside},What?,blue\n../elsewhere/b.png,Again?,blue"
    files = {"train.csv": rows, "test.csv": table("green", "g.png"), "r.png": bench.red}
    folder = bench.folder(files | {"g.png": bench.png("green")})
    for path in (folder, folder / "train.csv"):
        expected, summary = bench.examples(path), bench.summary
        with bundle(path) as upload:
            assert bench.examples(upload, name=upload.name, confined=True) == expected
            assert bench.summary == summary
            assert upload.read_bytes().count(b"\x89PNG") == 3
        assert not upload.exists()


def test_a_bundle_of_class_folders(bench):
    folder = bench.folder({"a/1.png": bench.red, "b/1.png": bench.blue})
    with bundle(folder) as upload:
        assert bench.examples(upload, confined=True) == bench.examples(folder)


def test_a_bundle_is_refused_in_the_same_words(bench):
    rows = table("a", "gone.png") + "bad.png,What?,b\n,What?,\ntwin.png,What?,c"
    twins = {"x/twin.png": bench.red, "y/twin.png": bench.blue}
    folder = bench.folder({"notes/a.csv": rows, "bad.png": "text", **twins})
    with bundle(folder) as upload:
        assert bench.refusal(upload, confined=True) == bench.refusal(folder)


def test_a_self_contained_file_is_its_own_bundle(bench):
    for path in (bench.file("a.csv", table("a")), bench.zip({"a.csv": table("a")})):
        with bundle(path) as upload:
            assert upload == path


def test_bundling_needs_no_heavy_import():
    code = (
        "import sys, same_train.datasets.bundle, same_train.datasets.importing; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "transformers", "pyarrow"}.isdisjoint(modules)
