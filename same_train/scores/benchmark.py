"""Reads a benchmark's folder as a sequence of tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from same_client.schemas import TaskName
from same_train.chat import Conversation, Picture
from same_train.datasets.conversations import conversation_from
from same_train.datasets.importing import import_dataset
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData
from same_train.datasets.source import open_source
from same_train.errors import InvalidDataset
from same_train.scores.metrics import METRICS, Reference

_SPARE_TOKENS = 8


@dataclass(frozen=True)
class Question:
    # Ends with the user's turn.
    conversation: Conversation
    reference: Reference


@dataclass(frozen=True)
class BenchmarkTask:
    name: str
    metric: str
    training: Path
    test: Path
    pictures: Path | None

    @cached_property
    def max_tokens(self) -> int:
        # No tokenizer spends more than a token a byte, and boxes come close to that.
        return max(len(q.reference.text.encode()) for q in self.questions()) + _SPARE_TOKENS

    def check(self) -> None:
        """Raises InvalidDataset for a missing file or picture, or a bad row."""
        for path in (self.training, self.test):
            if not path.is_file():
                raise InvalidDataset(f"{path} is missing")
        for _ in self.questions():
            pass

    def import_training(self, target: Path) -> None:
        import_dataset(self.training, target, pictures=self.pictures)

    def questions(self) -> Iterator[Question]:
        limits = DatasetLimits()
        with open_source(self.test, None, "test", limits, False, self.pictures) as source:

            def load(reference: str) -> Picture:
                return source.picture(self.test.name, reference)

            for place, row in source.rows():
                try:
                    if isinstance(row, BadData):
                        raise row
                    *asked, answer = conversation_from(row, load, limits)
                except BadData as error:
                    raise InvalidDataset(f"{self.name}: {place}: {error}") from None
                yield Question(tuple(asked), Reference(answer.text))

    def score(self, answers: Sequence[str], references: Sequence[Reference]) -> float:
        """From 0 to 100."""
        return 100 * METRICS[self.metric](answers, references)


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: TaskName
    metric: str


def read_benchmark(path: Path, pictures: Path | None = None) -> list[BenchmarkTask]:
    """The tasks of the folder `path`, in the benchmark's order."""
    try:
        entries = TypeAdapter(list[_Entry]).validate_json((path / "suite.json").read_bytes())
    except (OSError, ValidationError) as error:
        raise InvalidDataset(f"{path / 'suite.json'} cannot be read: {error}") from None
    return [
        BenchmarkTask(
            entry.name,
            entry.metric,
            path / entry.name / "train.json",
            path / entry.name / "test.json",
            pictures,
        )
        for entry in entries
    ]
