"""Writes that survive a crash."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(temporary: Path, final: Path) -> None:
    """After a crash, `final` is whole: as it was, or as `temporary` was."""
    _sync(temporary)
    temporary.replace(final)
    _sync(final.parent)


@contextmanager
def scratch(root: Path) -> Iterator[Path]:
    """A folder on the data directory's own disk. Those of killed processes are swept first."""
    with FileLock(root / "sweep.lock"):
        for folder in filter(Path.is_dir, root.iterdir()):
            try:
                with FileLock(folder / "in-use.lock", timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
            except (Timeout, FileNotFoundError):
                continue
        folder = Path(tempfile.mkdtemp(dir=root))
        in_use = FileLock(folder / "in-use.lock", thread_local=False)
        in_use.acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        in_use.release()
