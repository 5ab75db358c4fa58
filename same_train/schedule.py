"""Which examples are held out, how long training runs, and in what order. Needs no torch."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from same_client.schemas import TaskConfig
from same_train.errors import InvalidDataset

FEWEST_EXAMPLES = 8
_MOST_HELD_OUT = 128
_WARM_UP = 0.1


def check_size(examples: int) -> None:
    if examples < FEWEST_EXAMPLES:
        raise InvalidDataset(
            f"A task needs at least {FEWEST_EXAMPLES} examples, since some are held out to "
            f"check the result. This dataset has {examples}.",
            param="file",
        )


@dataclass(frozen=True)
class Schedule:
    config: TaskConfig
    training: Sequence[int]  # indices into the dataset, shuffled
    held_out: Sequence[int]
    steps: int
    peak_rate: float

    @classmethod
    def of(cls, config: TaskConfig, examples: int, hidden: int) -> "Schedule":
        order = random.Random(config.seed).sample(range(examples), examples)
        held = min(max(2, examples // 10), _MOST_HELD_OUT)
        count = examples - held
        # Five passes over 50 examples, two over 250, and one from about 1,000 up.
        epochs = config.epochs or max(1, 32 / math.sqrt(count))
        steps = config.steps or math.ceil(epochs * count / config.batch_size)
        # Adam moves each weight about as far at any width, so a wider model needs a lower rate.
        rate = config.learning_rate or min(5e-3, 2e-3 * 576 / hidden)
        return cls(config, order[held:], order[:held], steps, rate)

    def rate(self, step: int) -> float:
        warmth = min(1, (step + 1) / (_WARM_UP * self.steps))
        return self.peak_rate * warmth * (1 + math.cos(math.pi * step / self.steps)) / 2

    def order(self) -> Iterator[int]:
        """Training examples without end, each once an epoch."""
        generator = random.Random(self.config.seed)
        while True:
            yield from generator.sample(self.training, len(self.training))
