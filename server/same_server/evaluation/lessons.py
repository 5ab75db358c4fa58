"""What a method trains on at each stage of a benchmark."""

import random
from collections.abc import Sequence
from typing import Any

from same_client.schemas import TaskConfig
from same_train.chat import Conversation
from same_train.learning import Lesson
from same_train.methods import Method
from same_train.schedule import Schedule

_REPLAYED_SHARE = 0.25  # of a lesson's examples, drawn evenly from the earlier tasks


class _Mixture(Sequence[Conversation]):
    def __init__(self, rows: list[tuple[Sequence[Conversation], int]]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        dataset, row = self._rows[index]
        return dataset[row]


def next_lesson(
    name: str,
    datasets: Sequence[Sequence[Conversation]],
    config: TaskConfig,
    method: Method,
    hidden: int,
) -> Lesson:
    """For the last of `datasets`. Whatever the method, a task accounts for the same steps."""
    *earlier, own = datasets
    steps = [Schedule.of(config, len(dataset), hidden).steps for dataset in datasets]
    # Giving the steps also turns early stopping off.
    config = config.model_copy(
        update={"steps": sum(steps) if method.data == "joint" else steps[-1]}
    )
    if method.data == "own":
        return Lesson(name, f"eval.{name}", own, config, method)
    rows, generator = [(own, row) for row in range(len(own))], random.Random(config.seed)
    for dataset in earlier:
        count = len(dataset)
        if method.data == "replay":
            replayed = len(own) * _REPLAYED_SHARE / (1 - _REPLAYED_SHARE)
            count = min(count, round(replayed / len(earlier)))
        rows += [(dataset, row) for row in generator.sample(range(len(dataset)), count)]
    return Lesson(name, f"eval.{name}", _Mixture(rows), config, method)
