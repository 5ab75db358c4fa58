"""One file of a benchmark's task, with its pictures in a tree of their own."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from same_train.chat import Picture
from same_train.datasets.columns import Split
from same_train.datasets.conversations import Row
from same_train.datasets.files import opener
from same_train.datasets.layout import Layout
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData, Place, Problems
from same_train.datasets.source import Source
from same_train.errors import InvalidDataset
from same_train.scores.layouts import TaskFiles

Parsed = TypeVar("Parsed")

_PUBLISHED_COLUMNS = (
    *("questionid", "image", "text", "conversations"),
    *("answer", "answers", "answerbbox"),
)
# CoIN's VizWiz rows name their pictures so.
_DOUBLED_SUFFIX = re.compile(r"(\.\w+)\1$")


class TaskSource(Source):
    def __init__(self, task: TaskFiles, split: Split) -> None:
        self.path = task.training if split == "train" else task.test
        if not self.path.is_file():
            raise InvalidDataset(f"{self.path} is missing")
        files, layout = {self.path.name: opener(self.path)}, Layout(tables=[self.path.name])
        super().__init__(files, layout, split, DatasetLimits(), task.pictures)
        self._published = task.published

    def rows(self) -> Iterator[tuple[Place, Row | BadData]]:
        for place, row in super().rows():
            yield place, _as_published(row) if self._published and isinstance(row, dict) else row

    def parsed(self, parse: Callable[[Row], Parsed]) -> Iterator[Parsed]:
        """Stops yielding at the first bad row, and then names them all."""
        problems, found = Problems(), False
        for place, row in self.rows():
            found = True
            try:
                if isinstance(row, BadData):
                    raise row
                outcome = parse(row)
            except BadData as error:
                problems.add(place, error)
            if not problems.count:
                yield outcome
        problems.raise_any()
        if not found:
            raise InvalidDataset(f"{self.path} has no rows")

    def matches(self, table: str, reference: str) -> list[str] | list[Path]:
        undoubled = _DOUBLED_SUFFIX.sub(r"\1", reference)
        return super().matches(table, reference) or super().matches(table, undoubled)

    def load(self, reference: str) -> Picture:
        return self.picture(self.path.name, reference)

    def find(self, reference: str) -> Picture:
        """Like `load`, but reads nothing: a real benchmark has hundreds of gigabytes."""
        if not self.matches(self.path.name, reference):
            raise BadData(f"picture not found in {self.local_root}", reference)
        return Picture(b"")


def _as_published(row: Row) -> Row:
    """Their scripts read only these columns, and put the picture first wherever its mark is."""
    return {name: _unmarked(row[name]) for name in _PUBLISHED_COLUMNS if name in row}


def _unmarked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unmarked, value))
    if isinstance(value, dict):
        return {key: _unmarked(inner) for key, inner in value.items()}
    return value.replace("<image>", "").strip() if isinstance(value, str) else value
