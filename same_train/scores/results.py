"""One run of a preset through a benchmark, as it is saved. Scores go from 0 to 100."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, computed_field, model_validator

from same_client.schemas import TaskReport
from same_train.scores.metrics import Reference


class LessonResult(BaseModel):
    task: str
    status: str
    error: str | None = None
    steps: int = 0
    training_seconds: float = 0
    saved_activation_bytes: int = 0
    optimizer_bytes: int = 0
    # In a mean layer.
    active_experts: float = 0
    report: TaskReport | None = None


class Drift(BaseModel):
    """The first task, measured again after a later one."""

    # The mean routing weight of each expert.
    routing: list[float]
    # 0 for one expert a token, 1 for all alike.
    entropy: float
    # The mean KL divergence of its tokens' routing from what it was just after the first task.
    divergence: float
    score: float | None = None
    # After retraining only the routers on the first task.
    rerouted_score: float | None = None
    # `case_only_share`, over all the tasks scored at this stage.
    case_only: float | None = None


class Run(BaseModel):
    preset: str
    seed: int
    settings: dict[str, Any] = {}
    tasks: list[str]
    metrics: list[str]
    # Row i is after learning task i, and column j the score on task j. None was not scored.
    matrix: list[list[float | None]]
    lessons: list[LessonResult] = []
    # The share of each task's final requests that the gate sent to it.
    routed: list[float | None] = []
    # One after each task.
    drift: list[Drift] = []

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if {len(self.metrics), len(self.matrix), *map(len, self.matrix)} != {len(self.tasks)}:
            raise ValueError("a run needs a metric, a row and a column for each task")
        return self

    def is_like(self, other: Self) -> bool:
        """Whether the two had the same tasks, model and schedule. A preset may raise the rank."""
        ours, theirs = ({**run.settings, "rank": None} for run in (self, other))
        return (self.tasks, ours) == (other.tasks, theirs)

    def save(self, path: Path) -> None:
        (unfinished := path.with_suffix(".tmp")).write_text(self.model_dump_json(indent=1) + "\n")
        unfinished.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def final_average(self) -> float | None:
        return mean_of_all(self.matrix[-1])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def just_learned_average(self) -> float | None:
        return mean_of_all(row[task] for task, row in enumerate(self.matrix))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def forgetting(self) -> list[float | None]:
        """For each task, its best score from its lesson on, less its final one. May be negative."""
        lost: list[float | None] = []
        for task, final in enumerate(self.matrix[-1]):
            earlier = [score for row in self.matrix[task:-1] if (score := row[task]) is not None]
            lost.append(max(earlier) - final if earlier and final is not None else None)
        return lost

    @computed_field  # type: ignore[prop-decorator]
    @property
    def average_forgetting(self) -> float | None:
        return mean_of_all(self.forgetting[:-1])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worst_forgetting(self) -> float | None:
        return max((lost for lost in self.forgetting if lost is not None), default=None)


def case_only_share(answers: Sequence[str], references: Sequence[Reference]) -> float | None:
    """Of the answers that earn nothing, the share that differ from a right one only in case."""
    return mean_of_all(
        answer.strip().lower() in map(str.lower, reference.texts)
        for answer, reference in zip(answers, references, strict=True)
        if reference.is_missed_by(answer)
    )


def mean_of_all(values: Iterable[float | None]) -> float | None:
    """None if any is missing, since a mean over fewer tasks would pass for the whole."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return fmean(known) if known and len(known) == len(listed) else None
