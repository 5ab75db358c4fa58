"""Which examples are held out, how long training runs, and in what order. Needs no torch."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from same_client.schemas import TaskConfig
from same_train.errors import InvalidDataset

FEWEST_EXAMPLES = 8
MOST_CORRECTIONS = 64
_MOST_HELD_OUT = 128
_STEPS_BETWEEN_CHECKS = 250
_PROGRESS = 0.99  # a held-out loss counts as better if it is below this share of the best


def check_size(examples: int, continues: bool) -> None:
    if examples < FEWEST_EXAMPLES and not continues:
        raise InvalidDataset(
            f"A task needs at least {FEWEST_EXAMPLES} examples, since some are held out to "
            f"check the result. This dataset has {examples}.",
            param="file",
        )


@dataclass(frozen=True)
class Rows:
    """What is known of a dataset's rows, by their indices."""

    keys: Sequence[int] = ()  # equal for copies of a request, which are held out together
    left_out: Collection[int] = ()
    must_train: Collection[int] = ()
    repeated: Sequence[int] = ()  # extra turns in each epoch


@dataclass(frozen=True)
class Schedule:
    config: TaskConfig
    training: Sequence[int]  # indices into the dataset, shuffled
    held_out: Sequence[int]  # none for corrections, since every one must take effect
    steps: int
    peak_rate: float
    repeated: Sequence[int]

    @classmethod
    def of(
        cls,
        config: TaskConfig,
        examples: int,
        hidden: int,
        continues: bool = False,
        rows: Rows | None = None,
    ) -> "Schedule":
        rows, order = rows or Rows(), random.Random(config.seed).sample(range(examples), examples)
        order = [index for index in order if index not in rows.left_out]
        corrects = continues and examples <= MOST_CORRECTIONS
        most = 0 if corrects else min(max(2, len(order) // 10), _MOST_HELD_OUT)
        held_out = sorted(order, key=rows.must_train.__contains__)[:most]
        training = _without(order, held_out, rows.keys or range(examples))
        # A dataset that is mostly copies has nothing to hold out.
        if 2 * len(training) < len(order):
            training = _without(order, held_out, range(examples))
        # Five passes over 50 examples, two over 250, and one from about 1,000 up.
        epochs = config.epochs or max(1, 32 / math.sqrt(len(training)))
        steps = config.steps or math.ceil(
            epochs * (len(training) + len(rows.repeated)) / config.batch_size
        )
        # Adam moves each weight about as far at any width, so a wider model needs a lower rate.
        rate = config.learning_rate or min(5e-3, 2e-3 * 576 / hidden)
        return cls(config, training, held_out, steps, rate, rows.repeated)

    def order(self) -> Iterator[int]:
        """Training examples without end, each once an epoch."""
        generator = random.Random(self.config.seed)
        epoch = [*self.training, *self.repeated]
        while True:
            yield from generator.sample(epoch, len(epoch))


def _without(order: Sequence[int], held_out: Sequence[int], keys: Sequence[int]) -> list[int]:
    barred = {keys[index] for index in held_out}
    return [index for index in order if keys[index] not in barred]


class Clock:
    """The learning rate, step by step. A long run cools down early once it stops improving."""

    def __init__(self, schedule: Schedule) -> None:
        self.done, self.end = 0, schedule.steps
        self._schedule, self._best_loss, self._best_step = schedule, math.inf, 0
        self._may_stop = not (schedule.config.epochs or schedule.config.steps)

    def tick(self) -> float:
        """The next step's rate."""
        step, planned = self.done, self._schedule.steps
        self.done += 1
        share = min(1, self.done / max(1, self._schedule.config.warm_up * planned))
        if self.end < planned:
            share *= (self.end - step) / _STEPS_BETWEEN_CHECKS
        return self._schedule.peak_rate * share * (1 + math.cos(math.pi * step / planned)) / 2

    @property
    def wants_check(self) -> bool:
        could_save = self.done + _STEPS_BETWEEN_CHECKS < self.end
        return self._may_stop and could_save and self.done % _STEPS_BETWEEN_CHECKS == 0

    def check(self, held_out_loss: float) -> None:
        # A loss near zero can fall by any share without an answer changing.
        if held_out_loss < _PROGRESS * self._best_loss - 1e-3:
            self._best_loss, self._best_step = held_out_loss, self.done
        elif self.done - self._best_step >= max(2 * _STEPS_BETWEEN_CHECKS, self.done / 2):
            self.end = self.done + _STEPS_BETWEEN_CHECKS
