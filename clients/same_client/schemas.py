"""The wire format of tasks and checkpoints."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Status = Literal["queued", "running", "succeeded", "rejected", "failed", "cancelled"]
ENDED: tuple[Status, ...] = ("succeeded", "rejected", "failed", "cancelled")
ServedFor = Literal["all requests", "requests like the new ones", "the posted examples"]
_NAME = "^[A-Za-z0-9_-]{1,64}$"


def check_task_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError("a task's name is 1 to 64 letters, digits, '_' and '-'")
    if name == "base":
        raise ValueError("the name 'base' is taken by the base model")
    return name


TaskName = Annotated[
    str, AfterValidator(check_task_name), Field(json_schema_extra={"pattern": _NAME})
]


class TaskConfig(BaseModel):
    """How to learn a task. The defaults suit most datasets."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: float | None = Field(None, gt=0, le=1000, description="Default: by the dataset's size.")
    steps: int | None = Field(None, ge=1, le=10**7, description="Instead of epochs.")
    learning_rate: float | None = Field(None, gt=0, description="Default: by the model's width.")
    warm_up: float = Field(0.1, ge=0, le=1, description="The share of steps with a rising rate.")
    batch_size: int = Field(4, ge=1, le=256)
    fresh_experts: int = Field(2, ge=2, le=8, description="New experts in each layer.")
    seed: int = Field(0, ge=0, lt=2**32)
    by_name_only: bool = Field(
        False, description="Keep the task out of the gate, to be asked for as `same:NAME`."
    )


class Score(BaseModel):
    """On held-out examples, which are never trained on."""

    loss: float
    exact_match: float = Field(description="The share of examples answered token for token.")


class Effect(BaseModel):
    """What a job did to an older task, on that task's held-out examples."""

    task: str
    before: Score
    after: Score
    moved: bool = Field(
        description="Whether it took the new versions of shared experts, which it does only if "
        "its answers stay the same. Otherwise its weights are untouched."
    )


class Continuation(BaseModel):
    """How a job added to a task that was already there."""

    served_for: ServedFor
    routes: int = Field(description="How many the task now has.")
    earlier_rows: int = Field(description="Held out from the task's earlier jobs.")
    superseded: int = Field(description="Earlier held-out rows that this job answers anew.")
    earlier_before: Score | None
    earlier_after: Score | None


class TaskReport(BaseModel):
    trained_on: int
    held_out: int = Field(description="0 for corrections, which are scored on themselves.")
    steps: int
    before: Score = Field(description="The base model's, or the task's if this job continues it.")
    after: Score
    fresh_experts: int = Field(description="In each layer.")
    older_experts: float = Field(description="Taken over from earlier tasks, in a mean layer.")
    seconds: float
    losses: list[float] = Field([], description="Means over equal runs of steps, at most 200.")
    routing_entropy: float | None = Field(
        None, description="Of a token's routing weights: 0 for one expert, 1 for all alike."
    )
    bank_experts: float | None = Field(None, description="Stored for all tasks, in a mean layer.")
    older_tasks: list[Effect] = []
    continued: Continuation | None = None


class Progress(BaseModel):
    stage: str
    done: int = 0
    total: int = 0
    loss: float | None = None
    losses: list[float] = Field([], description="So far, as in a report.")
    seconds_left: float | None = Field(None, description="In this stage.")


class Job(BaseModel):
    id: str
    name: str
    status: Status
    config: TaskConfig
    examples: int
    continues: bool = Field(False, description="Whether it adds to a task that was there.")
    files_skipped: list[str] = Field([], description="Of other splits, or with no examples.")
    created: datetime
    started: datetime | None = None
    ended: datetime | None = None
    progress: Progress | None = None
    report: TaskReport | None = None
    checkpoint: str | None = None
    error: str | None = Field(None, description="Why it failed or was rejected.")


class JobList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Job]


class Checkpoint(BaseModel):
    id: str
    parent: str | None
    created: datetime
    change: str
    tasks: list[str]
    active: bool
    scores: dict[str, Score] = Field({}, description="Each task's, on its held-out examples.")
    experts: dict[str, dict[int, float]] = Field(
        {}, description="For each task, the share of layers in which it uses each expert."
    )


class CheckpointList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Checkpoint]


class Deleted(BaseModel):
    name: str
    deleted: Literal[True] = True


class Span(BaseModel):
    text: str
    supervised: bool


class Preview(BaseModel):
    """What the server understood of a dataset."""

    examples: int
    pictures: int
    distinct_answers: int = Field(description="Counted up to 1,000.")
    format: str
    files_used: list[str]
    files_skipped: list[str]
    held_out: int
    steps: int
    example: list[Span] = Field(description="The first example, as the model will read it.")
    estimated_seconds: int


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: str | None = None


class ErrorBody(BaseModel):
    error: ErrorDetail
