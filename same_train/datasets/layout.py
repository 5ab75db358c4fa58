"""Decides which of a dataset's files hold the examples of a split."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import islice, takewhile
from pathlib import PurePosixPath

from pydantic import BaseModel, ConfigDict

from same_train.datasets.columns import PICTURE_SUFFIXES, Split, by_column, has_prompt, split_named
from same_train.datasets.csv_rows import NoHeader
from same_train.datasets.files import Files, is_clutter
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData
from same_train.datasets.tables import (
    EXPORT_ADVICE,
    SPREADSHEET_SUFFIXES,
    TABLE_SUFFIXES,
    read_table,
    suffix_of,
)

_PREFERENCE: dict[Split, tuple[Split | None, ...]] = {
    "train": ("train", None),
    "test": ("test", "validation", None),
}

Folders = tuple[str, ...]


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    tables: list[str] = []
    # Each picture's class, for a dataset of class folders.
    labels: dict[str, str] = {}
    skipped: list[str] = []


def find_layout(files: Files, split: Split, limits: DatasetLimits) -> Layout:
    names = sorted(name for name in files if not is_clutter(name))
    tables = [name for name in names if suffix_of(name) in TABLE_SUFFIXES]
    pictures = [name for name in names if suffix_of(name) in PICTURE_SUFFIXES]
    top = _shared_depth(map(_folders, tables + pictures))

    def table_split(name: str) -> Split | None:
        return _innermost_split((*_folders(name)[top:], PurePosixPath(name).stem))

    of_examples = [name for name in tables if _holds_examples(name, files, limits)]
    chosen = _choose(of_examples, table_split, split)
    if not chosen:
        if workbook := next((n for n in names if suffix_of(n) in SPREADSHEET_SUFFIXES), None):
            raise BadData(EXPORT_ADVICE, workbook)
        if layout := _class_folders(pictures, split, tables):
            return layout
        # Reading a table that looks like no dataset tells the user what it lacks.
        chosen = _choose(tables, table_split, split)
    if chosen:
        return Layout(tables=chosen, skipped=sorted(set(tables) - set(chosen)))
    if tables:
        cause = f"every file is named for another split; put '{split}' last in the name of one"
        raise BadData(cause, ", ".join(tables))
    raise BadData(
        "no examples were found; expected a JSON, JSON Lines, CSV or Parquet file, "
        "or two or more class folders of pictures"
    )


def _holds_examples(name: str, files: Files, limits: DatasetLimits) -> bool:
    """False for the likes of `dataset_info.json`. A damaged file counts, so that it is reported."""
    if (stem := PurePosixPath(name).stem).isalpha() and split_named(stem):
        return True
    with closing(read_table(name, files[name], limits)) as rows:
        return any(
            has_prompt(by_column(row))
            if isinstance(row, dict)
            else isinstance(row, BadData) and not isinstance(row, NoHeader)
            for _, row in islice(rows, 100)
        )


def _class_folders(pictures: list[str], split: Split, tables: list[str]) -> Layout | None:
    top = _shared_depth(map(_folders, pictures))
    folders = {name: _folders(name)[top:] for name in pictures}
    # `train` may be a vehicle and `valid` a verdict, unless every such folder names a split.
    leaves_are_splits = all(split_named(path[-1]) for path in set(folders.values()) if path)

    def picture_split(name: str) -> Split | None:
        path = folders[name]
        if leaves_are_splits or (path and path[-1].lower() in ("test", "val", "validation")):
            return _innermost_split(path)
        return _innermost_split(path[:-1])

    chosen = _choose(pictures, picture_split, split)
    top_of_classes = _shared_depth(folders[name] for name in chosen)
    paths = {name: path for name in chosen if (path := folders[name][top_of_classes:])}
    # Drops the `images` of `cat/images`, and the `train` of `cat/train`.
    tail = _shared_depth(path[:0:-1] for path in paths.values())
    if len({path[0] for path in paths.values()}) < 2:
        return None
    for name, path in paths.items():
        if len(path) - tail > 1:
            cause = "class folders are nested, so the class is ambiguous; keep one level of them"
            raise BadData(cause, name)
    unused = {f"{PurePosixPath(name).parent}/" for name in pictures if name not in paths}
    labels = {name: path[0] for name, path in paths.items()}
    return Layout(labels=labels, skipped=sorted([*tables, *unused]))


def _choose(names: list[str], split_of: Callable[[str], Split | None], split: Split) -> list[str]:
    splits = {name: split_of(name) for name in names}
    for wanted in _PREFERENCE[split]:
        if chosen := [name for name in names if splits[name] == wanted]:
            return chosen
    return []


def _innermost_split(parts: Sequence[str]) -> Split | None:
    return next(filter(None, map(split_named, reversed(parts))), None)


def _folders(name: str) -> Folders:
    return tuple(name.split("/")[:-1])


def _shared_depth(paths: Iterable[Folders]) -> int:
    levels = zip(*set(paths), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
