"""An opened dataset: the rows of one split, and the pictures that they name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from same_train.chat import Picture
from same_train.datasets.columns import Split, by_column, is_blank, split_named
from same_train.datasets.files import (
    Files,
    folder_files,
    is_clutter,
    leaves_root,
    normal_name,
    opener,
    read_whole,
    zip_files,
)
from same_train.datasets.layout import Layout, find_layout
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData, Place
from same_train.datasets.tables import EXPORT_ADVICE, format_of, read_table
from same_train.errors import InvalidDataset, TooLarge

MANIFEST_NAME = ".same-bundle.json"


class Manifest(BaseModel):
    """What the sender of a bundle found on their own disk, which the receiver cannot see."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    layout: Layout
    # For each table and each picture that it names, the entries that match.
    matches: dict[str, dict[str, list[str]]]


@dataclass
class Source:
    files: Files
    layout: Layout
    split: Split
    limits: DatasetLimits
    # Where names that are not in `files` are looked for. An upload has no such place.
    local_root: Path | None = None
    manifest: Manifest | None = None

    def rows(self) -> Iterator[tuple[Place, dict[str, Any] | BadData]]:
        for name, label in self.layout.labels.items():
            yield Place(name), {"image": name, "label": label}
        count = 0
        for table in self.layout.tables:
            for number, row in read_table(table, self.files[table], self.limits):
                if (count := count + 1) > self.limits.rows:
                    raise TooLarge(f"the dataset is past the limit of {self.limits.rows:,} rows")
                place = Place(table, number)
                if isinstance(row, BadData):
                    yield place, row
                elif isinstance(row, dict):
                    row = by_column(row)
                    if not all(map(is_blank, row.values())) and self._in_split(table, row):
                        yield place, row
                elif row is not None:
                    yield place, BadData("a row must be a JSON object")

    def picture(self, table: str, reference: str) -> Picture:
        matches = self.matches(table, reference)
        if len(matches) > 1:
            raise BadData("several pictures have this name; give its folder too", reference)
        if not matches:
            raise BadData(self._why_missing(table, reference), reference)
        return Picture(self.read(matches[0]))

    def read(self, match: str | Path) -> bytes:
        open_file = opener(match) if isinstance(match, Path) else self.files[match]
        return read_whole(open_file, self.limits.picture_bytes)

    def matches(self, table: str, reference: str) -> list[str] | list[Path]:
        """Looks beside the table, in `images` beside it, then for any path that ends so."""
        if self.layout.labels:
            return [reference] if reference in self.files else []
        if self.manifest:
            entries = self.manifest.matches.get(table, {}).get(reference, [])
            return [entry for entry in entries if entry in self.files]
        for folder in (".", "images"):
            name = _beside(table, reference, folder)
            if name in self.files:
                return [name]
            if self.local_root and _is_file(self.local_root / name):
                return [self.local_root / name]
        ending = f"/{normal_name(reference)}".casefold()
        return [
            name
            for name in self._by_file_name.get(posixpath.basename(ending), [])
            if f"/{name}".casefold().endswith(ending) and not self._strays(table, name, ending)
        ]

    def _strays(self, table: str, name: str, ending: str) -> bool:
        """Whether a loose match lies in another split, where pictures often have the same names."""
        folders = set(name.split("/")[: -ending.count("/")]) - set(table.split("/"))
        splits = {split == "train" for split in map(split_named, folders) if split}
        return (self.split != "train") in splits

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.files:
            if not is_clutter(name):
                names[posixpath.basename(name).casefold()].append(name)
        return names

    def _why_missing(self, table: str, reference: str) -> str:
        if self.local_root or self.manifest:
            return "picture not found"
        if leaves_root(_beside(table, reference)):
            return "the picture's path leaves the upload"
        if len(self.files) == 1:
            return "picture not found; upload a zip of this file with its pictures"
        return "picture not found"

    @cached_property
    def _tables_above_splits(self) -> set[str]:
        """An imagefolder may keep one table above its splits' folders, or above its classes'."""

        def only_splits(table: str) -> bool:
            rows = (row for _, row in read_table(table, self.files[table], self.limits))
            folders = {_top_folder(by_column(row)) for row in rows if isinstance(row, dict)}
            return all(map(split_named, folders - {""}))

        tables = (t for t in self.layout.tables if posixpath.basename(t).startswith("metadata."))
        return set(filter(only_splits, tables))

    def _in_split(self, table: str, row: dict[str, Any]) -> bool:
        named = row.get("split")
        if named is None and table in self._tables_above_splits:
            named = _top_folder(row)
        split = split_named(named) if isinstance(named, str) else None
        return split is None or (split == "train") == (self.split == "train")


def _top_folder(row: dict[str, Any]) -> str:
    return posixpath.dirname(normal_name(str(row.get("filename")))).partition("/")[0]


@contextmanager
def open_source(
    path: Path, name: str | None, split: Split, limits: DatasetLimits, confined: bool
) -> Iterator[Source]:
    shown = posixpath.basename(normal_name(name or ("upload" if confined else _own_name(path))))
    with ExitStack() as stack:
        try:
            if path.is_dir():
                files = folder_files(path, limits, follow_links=not confined)
                layout = find_layout(files, split, limits)
                source = Source(files, layout, split, limits, None if confined else path)
            elif format_of(shown, opener(path)) == "zip":
                source = _zip_source(stack.enter_context(zip_files(path, limits)), split, limits)
            else:
                files, layout = {shown: opener(path)}, Layout(tables=[shown])
                source = Source(files, layout, split, limits, None if confined else path.parent)
        except BadData as error:
            raise InvalidDataset(f"{Place(shown)}: {error}") from None
        yield source


def _zip_source(files: Files, split: Split, limits: DatasetLimits) -> Source:
    if "xl/workbook.xml" in files:
        raise BadData(EXPORT_ADVICE)
    if MANIFEST_NAME not in files:
        return Source(files, find_layout(files, split, limits), split, limits)
    try:
        content = read_whole(files[MANIFEST_NAME], limits.picture_bytes)
        manifest = Manifest.model_validate_json(content)
    except ValidationError:
        raise BadData("the bundle is damaged, or was made by a newer release") from None
    if missing := set(manifest.layout.tables) - set(files):
        raise BadData("the bundle lacks a file", min(missing))
    return Source(files, manifest.layout, split, limits, manifest=manifest)


def _beside(table: str, reference: str, folder: str = ".") -> str:
    name = normal_name(reference)
    if name[1:3] == ":/":
        return name
    return normal_name(posixpath.join(posixpath.dirname(table), folder, name))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A name too long for the system.
        return False


def _own_name(path: Path) -> str:
    # Not resolved first: a link's target may have lost the name, as in Hugging Face's cache.
    return path.name or path.resolve().name
