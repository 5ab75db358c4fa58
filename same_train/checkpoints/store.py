"""The checkpoints of a data directory. Any number of processes may read and write at once."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock
from pydantic import BaseModel

from same_train.checkpoints.files import digest_of, publish, scratch
from same_train.checkpoints.manifest import FORMAT, Foundation, Manifest, Task
from same_train.errors import BadCheckpoint, NotFound, UnusableCheckpoint, check_format

DEFAULT_KEEP = 20


class Pointer(BaseModel, frozen=True, extra="forbid"):
    """The store's only mutable state. Replacing it is what commits any change."""

    format: int = FORMAT
    active: str | None = None
    # Oldest first. A manifest that is not listed was never committed, or has been pruned.
    checkpoints: tuple[str, ...] = ()
    # The jobs whose tasks were deleted. No checkpoint serves those again.
    deleted: tuple[str, ...] = ()


class _Moved(Exception):
    """The active checkpoint is no longer the one that a draft was built on."""


class Store:
    def __init__(self, root: Path, keep: int = DEFAULT_KEEP) -> None:
        self._root, self._keep = root, keep
        self._manifests, self._files = root / "checkpoints", root / "files"
        for folder in (root, self._manifests, self._files, root / "scratch"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = FileLock(root / "store.lock")

    def scratch(self) -> AbstractContextManager[Path]:
        return scratch(self._root / "scratch")

    def pointer(self) -> Pointer:
        path = self._root / "active.json"
        try:
            fields = json.loads(path.read_bytes()) if path.exists() else {}
            check_format("The data directory", fields.get("format", FORMAT), FORMAT)
            return Pointer(**fields)
        except ValueError as error:
            raise UnusableCheckpoint("The data directory's active.json is damaged.") from error

    def find(self, prefix: str) -> str:
        matches = [own for own in self.pointer().checkpoints if prefix and own.startswith(prefix)]
        if len(matches) != 1:
            many = "more than one" if matches else "no"
            raise NotFound(f"There is {many} checkpoint whose id starts with {prefix[:64]!r}.")
        return matches[0]

    def manifest(self, checkpoint: str) -> Manifest:
        """As it may be served: without the tasks that have since been deleted."""
        try:
            content = (self._manifests / f"{checkpoint}.json").read_bytes()
        except FileNotFoundError as error:
            raise BadCheckpoint(f"The manifest of checkpoint {checkpoint} is missing.") from error
        if _id_of(content) != checkpoint:
            raise BadCheckpoint(f"The manifest of checkpoint {checkpoint} is damaged.")
        check_format(f"Checkpoint {checkpoint}", (fields := json.loads(content))["format"], FORMAT)
        manifest, deleted = Manifest.migrated(fields), self.pointer().deleted
        tasks = tuple(task for task in manifest.tasks if task.jobs[0] not in deleted)
        return manifest.model_copy(update={"tasks": tasks})

    def history(self) -> dict[str, Manifest]:
        """Every readable checkpoint, oldest first."""
        found = {}
        for checkpoint in self.pointer().checkpoints:
            with suppress(BadCheckpoint):
                found[checkpoint] = self.manifest(checkpoint)
        return found

    def verified(self, digest: str) -> Path:
        path = self._files / digest
        try:
            if digest_of(path) == digest:
                return path
        except FileNotFoundError as error:
            raise BadCheckpoint(f"File {digest} is missing.") from error
        raise BadCheckpoint(f"File {digest} is damaged: its content has another hash.")

    def arrays(self, digest: str) -> dict[str, Any]:
        return safetensors.numpy.load_file(self.verified(digest))

    def profiles(self, tasks: Iterable[Task]) -> list[tuple[str, dict[str, Any]]]:
        """What the gate knows of the tasks that it may choose."""
        return [(task.name, self.arrays(digest)) for task in tasks for digest in task.gates]

    def start(self, foundation: Foundation) -> None:
        """Makes the first checkpoint, which has no task, so that there is one to roll back to."""
        with self._lock:
            pointer, history = self.pointer(), self.history()
            if pointer.active is None and any(self._files.iterdir()):
                raise UnusableCheckpoint("The data directory's active.json is missing.")
            active = history.get(pointer.active or "")
            unused = len(history) == len(pointer.checkpoints) and not any(
                manifest.tasks for manifest in history.values()
            )
            if unused and (active is None or active.foundation.mismatch(foundation)):
                self._append(Manifest(change="the base model", foundation=foundation), earlier=())
            elif active and pointer.active:
                active.require(foundation, pointer.active)

    def activate(self, checkpoint: str, instead_of: str | None = None) -> None:
        """With `instead_of`, does nothing unless that one is still active."""
        with self._lock:
            if instead_of in (None, self.pointer().active):
                self._point(active=self.find(checkpoint))

    def has_task(self, name: str) -> bool:
        active = self.pointer().active
        return bool(active and self.manifest(active).task(name))

    def delete_task(self, name: str) -> bool:
        """From every checkpoint, old ones included. False if none has it."""
        with self._lock:
            history, pointer = self.history(), self.pointer()
            jobs = {task.jobs[0] for m in history.values() if (task := m.task(name))}
            deleted, active = (*pointer.deleted, *sorted(jobs)), history.get(pointer.active or "")
            if active and active.task(name):
                tasks = tuple(task for task in active.tasks if task.name != name)
                assert pointer.active
                self._append(
                    active.child(pointer.active, f"deleted {name}", tasks), deleted=deleted
                )
            elif jobs:
                self._point(deleted=deleted)
            self.prune()
        return bool(jobs)

    @contextmanager
    def draft(self, checkpoint: str | None, foundation: Foundation) -> Iterator["Draft"]:
        """On the active `checkpoint`. The block ends early and quietly if the pointer has moved."""
        assert checkpoint, "call start() first"
        with self.scratch() as folder:
            draft = Draft(self, checkpoint, folder)
            draft.parent.require(foundation, checkpoint)
            try:
                yield draft
            except _Moved:
                pass
            except (BadCheckpoint, FileNotFoundError):
                # A deletion also takes away files that the draft may have been reading.
                if self.pointer().active == checkpoint:
                    raise

    def commit(self, manifest: Manifest, staged: dict[str, Path]) -> str:
        with self._lock:
            if self.pointer().active != manifest.parent:
                raise _Moved
            for digest, path in staged.items():
                publish(path, self._files / digest)
            checkpoint = self._append(manifest)
            self.prune()
        return checkpoint

    def prune(self) -> None:
        """Keeps the first, the newest, the active one, and the last copy of every task."""
        with self._lock:
            pointer, history = self.pointer(), self.history()
            every = pointer.checkpoints
            last_copies = {task.jobs[0]: own for own, m in history.items() for task in m.tasks}
            kept = {*every[:1], *every[-self._keep :], *last_copies.values(), pointer.active}
            if not kept.issuperset(every):
                self._point(checkpoints=tuple(own for own in every if own in kept))
            used = kept.union(*(m.files for own, m in history.items() if own in kept))
            for path in [*self._manifests.iterdir(), *self._files.iterdir()]:
                if path.stem not in used:
                    path.unlink()

    def _append(
        self, manifest: Manifest, earlier: tuple[str, ...] | None = None, **changes: object
    ) -> str:
        checkpoint = _id_of(content := manifest.model_dump_json().encode())
        self._write(self._manifests / f"{checkpoint}.json", content)
        earlier = self.pointer().checkpoints if earlier is None else earlier
        self._point(active=checkpoint, checkpoints=(*earlier, checkpoint), **changes)
        return checkpoint

    def _point(self, **changes: object) -> None:
        pointer = self.pointer().model_copy(update=changes | {"format": FORMAT})
        self._write(self._root / "active.json", pointer.model_dump_json().encode())

    def _write(self, path: Path, content: bytes) -> None:
        temporary = self._root / "writing.tmp"  # the lock is held, so one name is enough
        temporary.write_bytes(content)
        publish(temporary, path)


class Draft:
    """A checkpoint in the making. Nothing of it is visible before `commit`."""

    def __init__(self, store: Store, checkpoint: str, folder: Path) -> None:
        self.parent = store.manifest(checkpoint)
        self._store, self._parent_id, self._folder = store, checkpoint, folder
        self._staged: dict[str, Path] = {}

    def add(self, write: Callable[[Path], object]) -> str:
        path = self._folder / uuid.uuid4().hex
        write(path)
        self._staged[digest := digest_of(path)] = path
        return digest

    def commit(self, change: str, tasks: Iterable[Task], statistics: str | None) -> str:
        manifest = self.parent.child(self._parent_id, change, tuple(tasks), statistics)
        return self._store.commit(manifest, self._staged)


def _id_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
