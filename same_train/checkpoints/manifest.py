"""What a checkpoint says. Files are named by the SHA-256 of their content."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from same_client.schemas import Score, TaskReport
from same_train.errors import UnusableCheckpoint
from same_train.models.options import Fit

FORMAT = 2

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Preparation(_Record):
    """How pictures become pixels."""

    size: int
    fit: Fit
    tiles: int = 1


class Foundation(_Record):
    """What experts were trained on top of, and can only be served on."""

    model: str
    revision: str | None
    fingerprint: str
    pictures: Preparation
    rank: int

    def mismatch(self, running: "Foundation") -> str | None:
        """A model may be renamed or moved, so only its weights identify it."""
        if self.fingerprint != running.fingerprint:
            ours, theirs = (f"{f.model} (weights {f.fingerprint})" for f in (self, running))
            return f"was made for the base model {ours}, not {theirs}"
        if self.pictures != running.pictures:
            return f"was made for pictures with {self.pictures}, not {running.pictures}"
        if self.rank != running.rank:
            return f"has experts of rank {self.rank}, not {running.rank}"
        return None


class Route(_Record):
    """For each layer, its experts as (number, index into `files`).

    An expert keeps its number through training. The file tells its versions apart.
    """

    files: tuple[Digest, ...]
    layers: tuple[tuple[tuple[int, int], ...], ...]

    @property
    def key(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


def bank_experts(routes: Sequence[Route]) -> float:
    """How many versions of experts `routes` store between them, in a mean layer."""
    versions = {
        (layer, number, route.files[file])
        for route in routes
        for layer, experts in enumerate(route.layers)
        for number, file in experts
    }
    return len(versions) / len(routes[0].layers)


class Task(_Record):
    name: str
    # The jobs that taught it, oldest first. A name can be deleted and used again; these cannot.
    jobs: tuple[str, ...]
    # One, unless later jobs added to the task. `branches` then says which takes a request.
    routes: tuple[Route, ...]
    branches: Digest | None = None
    # The gate's profiles of its requests. A task with none is served by name only.
    gates: tuple[Digest, ...]
    held_out: Digest
    score: Score  # on all of `held_out`
    report: TaskReport  # of its latest job

    @property
    def files(self) -> set[str]:
        own = {self.held_out, *self.gates} | ({self.branches} if self.branches else set())
        return own.union(*(route.files for route in self.routes))

    @property
    def expert_shares(self) -> dict[int, float]:
        """By expert number, the share of the routes' layers that use it."""
        layers = [layer for route in self.routes for layer in route.layers]
        uses = Counter(number for layer in layers for number, _ in layer)
        return {number: round(uses[number] / len(layers), 3) for number in sorted(uses)}


class Manifest(_Record):
    format: int = FORMAT
    parent: str | None = None
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    change: str
    foundation: Foundation
    tasks: tuple[Task, ...] = ()
    statistics: Digest | None = None

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> "Manifest":
        """From the JSON of any format up to this one."""
        if fields["format"] == 1:
            for task in fields["tasks"]:
                job, route, gate = map(task.pop, ("job", "route", "gate"))
                task |= {"jobs": [job], "routes": [route], "gates": [gate] if gate else []}
                task["score"] = task["report"]["after"]
        return cls.model_validate(fields)

    def child(
        self, parent: str, change: str, tasks: tuple[Task, ...], statistics: str | None = None
    ) -> "Manifest":
        """`parent` is this checkpoint's id."""
        return Manifest(
            parent=parent,
            change=change,
            foundation=self.foundation,
            tasks=tasks,
            statistics=(statistics or self.statistics) if tasks else None,
        )

    def require(self, running: Foundation, checkpoint: str) -> None:
        if fault := self.foundation.mismatch(running):
            raise UnusableCheckpoint(
                f"Checkpoint {checkpoint} {fault}. Use the same settings, or another --data-dir."
            )

    def task(self, name: str) -> Task | None:
        return next((task for task in self.tasks if task.name == name), None)

    @property
    def files(self) -> set[str]:
        own = {self.statistics} if self.statistics else set()
        return own.union(*(task.files for task in self.tasks))
