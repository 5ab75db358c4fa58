"""A benchmark as a sequence of tasks, each with examples to learn and questions to score."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from same_train.chat import Conversation
from same_train.datasets.columns import filled
from same_train.datasets.content import LoadPicture, text_of
from same_train.datasets.conversations import Row, conversation_from
from same_train.datasets.importing import good_conversations
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData
from same_train.datasets.store import write_dataset
from same_train.errors import InvalidDataset
from same_train.scores import metrics
from same_train.scores.answer_keys import AnswerKey, read_answer_key
from same_train.scores.layouts import TaskFiles, find_tasks
from same_train.scores.metrics import Reference
from same_train.scores.task_source import TaskSource

__all__ = ["BenchmarkTask", "Question", "Reference", "read_benchmark"]

_SPARE_TOKENS = 8


@dataclass(frozen=True)
class Question:
    # Ends with the user's turn.
    conversation: Conversation
    reference: Reference


def read_benchmark(path: Path, pictures: Path | None = None) -> list["BenchmarkTask"]:
    """The tasks of the folder `path`, in the benchmark's order. Their files are not yet opened."""
    return list(map(BenchmarkTask, find_tasks(path, pictures)))


class BenchmarkTask:
    def __init__(self, files: TaskFiles) -> None:
        self.name, self.metric, self.files = files.name, files.metric, files

    def check(self) -> None:
        """Raises InvalidDataset for a missing file or picture, or a bad row. Decodes nothing."""
        with self._named():
            source = TaskSource(self.files, "train")
            for _ in source.parsed(lambda row: conversation_from(row, source.find, source.limits)):
                pass
        _ = self.max_tokens

    @cached_property
    def max_tokens(self) -> int:
        # No tokenizer spends more than a token a byte, and boxes come close to that.
        references = (question.reference for question in self._questions(with_pictures=False))
        return _SPARE_TOKENS + max(len(text.encode()) for r in references for text in r.texts)

    def import_training(self, target: Path) -> None:
        with self._named():
            write_dataset(target, good_conversations(TaskSource(self.files, "train")))

    def questions(self) -> Iterator[Question]:
        return self._questions(with_pictures=True)

    def score(self, answers: Sequence[str], references: Sequence[Reference]) -> float:
        """From 0 to 100."""
        return metrics.score(self.metric, answers, references)

    def _questions(self, with_pictures: bool) -> Iterator[Question]:
        with self._named():
            source = TaskSource(self.files, "test")
            load = source.load if with_pictures else source.find
            positions = count(1)
            yield from source.parsed(lambda row: self._question(row, next(positions), load))

    def _question(self, row: Row, position: int, load: LoadPicture) -> Question:
        people = self._listed_answers(row)
        if len(people) < 2 and self.files.answer_key:
            people = self._answer_key(row, position)
            if not people:
                raise BadData(f"{self.files.answer_key.name} has no answers for this row")
        people = [text for answer in people if (text := text_of(answer).strip())]
        votes = Counter(people)
        people.sort(key=lambda answer: -votes[answer])
        if people:
            row = {**row, "answer": people[0]}
        *asked, last = conversation_from(row, load, DatasetLimits())
        main, *others = people or [last.text]
        reference = Reference(main, tuple(others), self.metric)
        reference.check()
        return Question(tuple(asked), reference)

    def _listed_answers(self, row: Row) -> list[Any]:
        listed = filled(row, ("answers", "answerbbox", "answer"))
        if listed is None:
            return []
        # A box or a JSON array is one answer, unless it stands under `answers`.
        whole = self.metric in metrics.STRUCTURED and listed is not row.get("answers")
        if whole or not isinstance(listed, list):
            return [listed]
        return [vote.get("answer", vote) if isinstance(vote, dict) else vote for vote in listed]

    @cached_property
    def _answer_key(self) -> AnswerKey:
        assert self.files.answer_key
        return read_answer_key(self.files.answer_key)

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except InvalidDataset as error:
            raise InvalidDataset(f"{self.name}: {error}") from None
