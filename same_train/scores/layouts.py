"""Recognises a benchmark's folder, and says where each task's files are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, field_validator

from same_client.schemas import TaskName
from same_train.errors import InvalidDataset
from same_train.scores.metrics import METRICS
from same_train.scores.published import (
    INSTRUCTION_FOLDERS,
    OTHER_FOLDER_NAMES,
    PICTURE_FOLDERS,
    PUBLISHED,
    PublishedTask,
)


@dataclass(frozen=True)
class TaskFiles:
    name: str
    metric: str
    training: Path
    test: Path
    pictures: Path
    # A file of further right answers, for test rows that have only one.
    answer_key: Path | None = None
    # Whether rows are read as the published benchmarks' scripts read them.
    published: bool = False


class _SuiteEntry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: TaskName
    metric: str
    train: str = "train.json"
    test: str = "test.json"

    @field_validator("metric")
    @classmethod
    def _check_metric(cls, metric: str) -> str:
        if metric not in METRICS:
            raise ValueError(f"'{metric}' is not one of {', '.join(METRICS)}")
        return metric


def find_tasks(path: Path, pictures: Path | None) -> list[TaskFiles]:
    for folder in (path, pictures):
        if folder and not folder.is_dir():
            raise InvalidDataset(f"{folder} is not a folder")
    if (path / "suite.json").is_file():
        return _suite_tasks(path, pictures)
    return _published_tasks(path, pictures)


def _suite_tasks(path: Path, pictures: Path | None) -> list[TaskFiles]:
    listing = path / "suite.json"
    try:
        entries = TypeAdapter(list[_SuiteEntry]).validate_json(listing.read_bytes())
    except ValidationError as error:
        faults = [
            "".join(f", task {at + 1}" if isinstance(at, int) else f", {at}" for at in fault["loc"])
            + f": {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        ]
        raise InvalidDataset("\n".join(f"{listing}{fault}" for fault in faults)) from None
    if not entries or len({entry.name for entry in entries}) < len(entries):
        raise InvalidDataset(f"{listing} must list one or more tasks, each once")
    return [
        TaskFiles(
            entry.name,
            entry.metric,
            training=path / entry.name / entry.train,
            test=path / entry.name / entry.test,
            pictures=pictures or path / entry.name,
        )
        for entry in entries
    ]


def _published_tasks(path: Path, pictures: Path | None) -> list[TaskFiles]:
    """The benchmarks share some tasks' names, so the one with the most files present is meant."""
    readings = [
        [_files(task, path / folder, tree) for task in tasks]
        for folder in INSTRUCTION_FOLDERS
        for tasks in PUBLISHED.values()
        if (tree := pictures or _pictures(path / folder, tasks))
    ]

    def present(tasks: list[TaskFiles]) -> int:
        return sum(task.training.is_file() + task.test.is_file() for task in tasks)

    best = max(readings, key=present)
    if not present(best):
        raise InvalidDataset(
            f"{path} has no suite.json, and no task folders of {' or '.join(PUBLISHED)}"
        )
    return best


def _pictures(instructions: Path, tasks: Sequence[PublishedTask]) -> Path:
    # CoIN keeps its pictures two folders above its tasks.
    around = [instructions, *instructions.resolve().parents[:2]]
    trees = (folder / name for folder in around for name in PICTURE_FOLDERS)
    return next((t for t in trees if any((t / task.name).is_dir() for task in tasks)), instructions)


def _files(task: PublishedTask, instructions: Path, pictures: Path) -> TaskFiles:
    names = (task.name, OTHER_FOLDER_NAMES.get(task.name, task.name))
    folder = _first([instructions / name for name in names])
    keys = [place / key for place in (folder, pictures / task.name) for key in task.answer_keys]
    return TaskFiles(
        task.name,
        task.metric,
        training=folder / task.training,
        test=_first([folder / name for name in task.tests]),
        pictures=pictures,
        answer_key=_first(keys) if keys else None,
        published=True,
    )


def _first(paths: Sequence[Path]) -> Path:
    """If none exists, the first is the one to report as missing."""
    return next(filter(Path.exists, paths), paths[0])
