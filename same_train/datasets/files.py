"""A folder, a zip or a lone file, seen alike as named files. Nothing is ever extracted."""

import io
import os
import posixpath
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData, printable
from same_train.errors import TooLarge

Opener = Callable[[], IO[bytes]]
Files = dict[str, Opener]

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
_INDEX_BYTES_PER_ENTRY = 256


def normal_name(name: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    name = unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())
    return posixpath.normpath(name.replace("\\", "/"))


def leaves_root(name: str) -> bool:
    return re.match(r"/|[A-Za-z]:/|\.\.(/|$)", name) is not None


def is_clutter(name: str) -> bool:
    return any(part.startswith((".", "~$")) or part == "__MACOSX" for part in name.split("/"))


def opener(path: Path) -> Opener:
    return lambda: path.open("rb")


@contextmanager
def reading(open_file: Opener) -> Iterator[IO[bytes]]:
    """Reports a failure without the path that the system's own message would hold."""
    try:
        with open_file() as stream:
            yield stream
    except _ZIP_DAMAGE:
        raise BadData("the zip is damaged at this file; zip it again") from None
    except OSError as error:
        raise BadData("cannot be read", error.strerror or "") from None


def read_whole(open_file: Opener, most_bytes: int) -> bytes:
    data = bytearray()
    with reading(open_file) as stream:
        while chunk := stream.read(2**18):
            data += chunk
            if len(data) > most_bytes:
                raise BadData(f"the file is past the limit of {most_bytes:,} bytes")
    return bytes(data)


def folder_files(root: Path, limits: DatasetLimits, follow_links: bool) -> Files:
    files: Files = {}

    def add(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> None:
        if folder.resolve() in ancestors:
            return
        for entry in list(os.scandir(folder)):
            if is_clutter(entry.name) or (entry.is_symlink() and not follow_links):
                continue
            if entry.is_dir():
                add(Path(entry), f"{prefix}{entry.name}/", (*ancestors, folder.resolve()))
            # A dangling link is kept, to be reported if it is needed.
            elif entry.is_file() or not Path(entry).exists():
                files[normal_name(prefix + entry.name)] = opener(Path(entry))
                if len(files) > limits.entries:
                    raise _too_many_entries(limits)

    try:
        add(root, "", ())
    except OSError as error:
        raise BadData(f"a folder cannot be read ({error.strerror})") from None
    return files


@contextmanager
def zip_files(path: Path, limits: DatasetLimits) -> Iterator[Files]:
    with _BoundedIndex(path, limits) as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except (*_ZIP_DAMAGE, ValueError, OSError):
            raise BadData("the zip is truncated or damaged") from None
        entries = archive.infolist()
        if len(entries) > limits.entries:
            raise _too_many_entries(limits)
        # zipfile never returns more than an entry declares, so these sizes can be trusted.
        check_unpacked(sum(entry.file_size for entry in entries), limits)
        files: Files = {}
        for entry in entries:
            name = _entry_name(entry)
            _check_entry(entry, name)
            if not entry.filename.endswith(("/", "\\")):
                files[name] = partial(_open_entry, archive, entry)
        yield files


def check_unpacked(size: int, limits: DatasetLimits) -> None:
    if size > limits.unpacked_bytes:
        raise TooLarge(f"the dataset unpacks past the limit of {limits.unpacked_bytes:,} bytes")


class _BoundedIndex(io.BufferedReader):
    """zipfile loads the whole index in one read, before its entries can be counted."""

    def __init__(self, path: Path, limits: DatasetLimits) -> None:
        super().__init__(io.FileIO(path))
        self._limits = limits

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > max(self._limits.entries * _INDEX_BYTES_PER_ENTRY, 2**22):
            raise _too_many_entries(self._limits)
        return super().read(size)


def _too_many_entries(limits: DatasetLimits) -> TooLarge:
    return TooLarge(f"the dataset has more than the limit of {limits.entries:,} files")


def _entry_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        # macOS and Info-ZIP write UTF-8 names without setting the flag that says so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return normal_name(name)


def _check_entry(entry: zipfile.ZipInfo, name: str) -> None:
    if leaves_root(name):
        raise BadData("a path leaves the archive", name)
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise BadData(f"{printable(name)} is a symbolic link; zip the file itself")
    if entry.flag_bits & _ENCRYPTED:
        raise BadData("the zip is encrypted; zip it again without a password")
    # zipfile puts no bound on the memory that the other methods take.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadData("the zip uses an unusual compression method; zip it again with Deflate")


def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(entry)
    except (ValueError, OverflowError) as error:
        raise zipfile.BadZipFile from error
