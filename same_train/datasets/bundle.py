"""Packs a dataset on this machine into the one file that a server is sent."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from same_train.chat import Picture
from same_train.datasets.conversations import conversation_from
from same_train.datasets.files import reading
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData, Place
from same_train.datasets.source import MANIFEST_NAME, Manifest, Source, open_source
from same_train.errors import InvalidDataset

Matches = dict[str, dict[str, list[str] | list[Path]]]


@contextmanager
def bundle(path: Path, limits: DatasetLimits = DatasetLimits()) -> Iterator[Path]:  # noqa: B008
    """Yields the file to upload under its own name: `path` itself, or a temporary zip.

    Rows are not judged here. The server reports the bad ones, under their original names.
    """
    with open_source(path, None, "train", limits, confined=False) as source:
        matches = _named_pictures(source) if source.local_root else {}
        if not matches and not path.is_dir():
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            packed = Path(folder) / f"{path.resolve().stem}.zip"
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                _pack(source, matches, archive)
            yield packed


def _named_pictures(source: Source) -> Matches:
    matches: Matches = {}

    def note(table: str, reference: str) -> Picture:
        matches.setdefault(table, {})[reference] = source.matches(table, reference)
        return Picture(b"")

    if source.layout.tables:
        for place, row in source.rows():
            if not isinstance(row, BadData):
                with suppress(BadData):
                    conversation_from(row, partial(note, place.file), source.limits)
    return matches


def _pack(source: Source, matches: Matches, archive: zipfile.ZipFile) -> None:
    entries: dict[str | Path, str] = {}

    def entry_for(match: str | Path) -> str:
        # Numbered, since a picture's own path may be absolute or lead out of the folder.
        if match not in entries:
            entries[match] = f".pictures/{len(entries)}"
            add_picture(match, entries[match])
        return entries[match]

    def add_picture(match: str | Path, entry: str) -> None:
        with _naming(str(match)):
            archive.writestr(entry, source.read(match), zipfile.ZIP_STORED)

    for table in source.layout.tables:
        with (
            _naming(table),
            reading(source.files[table]) as original,
            archive.open(table, "w", force_zip64=True) as copy,
        ):
            shutil.copyfileobj(original, copy)
    for picture in source.layout.labels:
        add_picture(picture, picture)
    packed = {
        table: {reference: list(map(entry_for, found)) for reference, found in named.items()}
        for table, named in matches.items()
    }
    archive.writestr(
        MANIFEST_NAME, Manifest(layout=source.layout, matches=packed).model_dump_json()
    )


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except BadData as error:
        raise InvalidDataset(f"{Place(file)}: {error}") from None
