"""Which route of which task an export holds, and where it may go. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from same_train.checkpoints.manifest import Foundation, Route, Task
from same_train.checkpoints.store import Store
from same_train.errors import InvalidInput, NotFound


@dataclass(frozen=True)
class Selection:
    store: Store
    checkpoint: str
    foundation: Foundation
    task: Task
    number: int  # of the route, from 1

    @property
    def route(self) -> Route:
        return self.task.routes[self.number - 1]

    @property
    def description(self) -> dict[str, Any]:
        """All that an export says of its task. The report is left out: it names other tasks."""
        return {
            "task": self.task.name,
            "checkpoint": self.checkpoint,
            "route": self.number,
            "routes": len(self.task.routes),
            "foundation": self.foundation.model_dump(),
        }


def select(data_dir: Path, name: str, checkpoint: str | None, route: int | None) -> Selection:
    # Opening a store makes its folders, which a mistyped path should not get.
    if not (data_dir / "checkpoints").is_dir() or not (
        active := (store := Store(data_dir)).pointer().active
    ):
        raise NotFound(f"There is no checkpoint in {data_dir}. Check --data-dir.")
    manifest = store.manifest(checkpoint := store.find(checkpoint or active))
    if not (task := manifest.task(name)):
        names = ", ".join(own.name for own in manifest.tasks) or "none"
        raise NotFound(f"Checkpoint {checkpoint} has no task {name!r}. Its tasks: {names}.")
    routes = len(task.routes)
    if route is None and routes > 1:
        raise InvalidInput(
            f"'{name}' was continued, and the server chooses among its {routes} routes for each "
            f"request. An export holds one: give --route, from 1 (the oldest) to {routes}."
        )
    if route is not None and not 1 <= route <= routes:
        raise InvalidInput(f"There is no --route {route}: '{name}' has {routes}, counted from 1.")
    return Selection(store, checkpoint, manifest.foundation, task, route or 1)


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} exists, and is not an empty folder. Choose another.")
