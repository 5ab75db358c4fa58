"""The names that datasets give their columns and splits. In each list, earlier names win."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, Literal

Split = Literal["train", "test", "validation"]

TURNS = ("conversations", "messages", "conversation")
PICTURES = (
    *("images", "image", "pictures", "picture", "photos", "photo", "img"),
    *("imagepath", "imagepaths", "imagefile", "imagefilename", "imagename", "imgpath", "imgname"),
    *("picturepath", "picturefile", "picturename", "photopath", "photofile", "photoname"),
    *("filename", "filenames", "filepath", "file", "path", "imageurl"),
)
QUESTION = ("question", "prompt", "instruction", "query", "input", "text", "sentence")
ANSWER = (
    *("answer", "answers", "response", "completion", "output", "answerbbox", "target"),
    *("label", "labels", "class", "classname", "category", "intent", "caption"),
)
# What a question is about, where that has a column of its own.
MATERIAL = ("input", "context", "passage", "text", "sentence")
SYSTEM = ("system", "systemprompt")
KNOWN = frozenset((*TURNS, *PICTURES, *QUESTION, *ANSWER, *MATERIAL, *SYSTEM, "history", "split"))

# HEIC and the like are listed so that they are refused, not silently left out.
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".ppm", ".pgm"),
)

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("test", "tests", "testing", "testdev", "heldout", "holdout"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
}


@lru_cache(maxsize=1024)
def column(header: str) -> str:
    """`File Name`, `file_name` and `fileName` are one column."""
    return re.sub(r"[\s_.:*?\ufeff\u200b-]", "", header).casefold()


def by_column(row: Mapping[str, Any]) -> dict[str, Any]:
    return {column(header): value for header, value in row.items()}


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    # pandas writes a missing value as NaN, the one value that differs from itself.
    return value is None or value in ([], {}, b"") or value != value


def filled(row: Mapping[str, Any], names: Collection[str]) -> Any:
    """The first value under one of `names`. Columnar files pad the others with nulls."""
    return next((row[name] for name in names if name in row and not is_blank(row[name])), None)


def has_prompt(columns: Collection[str]) -> bool:
    return any(name in columns for name in (*TURNS, *PICTURES, *QUESTION))


def split_named(name: str) -> Split | None:
    """The last split that `name` mentions, so that `blood_test_train` is for training."""
    for word in reversed(re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+", name)):
        if split := _SPLITS.get(word.lower().removesuffix("set").removesuffix("data")):
            return split
    return None
