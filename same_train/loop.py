"""The training loop."""

import math
import random
from collections.abc import Callable, Iterator
from itertools import islice

import torch

from same_train.errors import TrainingFailed
from same_train.frozen import FrozenModel
from same_train.memory import needs_checkpointing
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.schedule import Schedule

_GROUPED_BATCHES = 16


def train(
    passes: Passes,
    schedule: Schedule,
    example: Callable[[int], Prompt],
    apply_rules: Callable[[], None],
) -> Iterator[float]:
    """Trains the attached experts, yielding each step's loss."""
    model, parameters = passes.model, passes.route.parameters()
    backend = model.base.backend
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.0, fused=True)
    scaler = torch.amp.GradScaler(backend.device.type, enabled=backend.dtype == torch.float16)
    # On a CPU, compiling would take longer than it saves.
    with model.training(compiled=backend.device.type == "cuda"):
        for step, batch in zip(range(schedule.steps), _batches(schedule, example), strict=False):
            _fit_in_memory(model, batch)
            loss = passes.loss(batch)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            apply_rules()
            optimizer.param_groups[0]["lr"] = schedule.rate(step)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            yield check_finite(loss.item(), f"at step {step + 1}")


def check_finite(loss: float, when: str) -> float:
    if not math.isfinite(loss):
        raise TrainingFailed(f"The loss was {loss} {when}. Try a lower learning_rate.")
    return loss


def _batches(schedule: Schedule, example: Callable[[int], Prompt]) -> Iterator[list[Prompt]]:
    """Examples of like length share a batch, so that little of it is padding."""
    size, order = schedule.config.batch_size, schedule.order()
    generator = random.Random(schedule.config.seed)
    # Within one epoch, or sorting would put an example beside its own repeats.
    count = max(1, min(_GROUPED_BATCHES, len(schedule.training) // size))
    while True:
        group = sorted(map(example, islice(order, size * count)), key=lambda e: len(e.tokens))
        batches = [group[start : start + size] for start in range(0, len(group), size)]
        yield from generator.sample(batches, len(batches))


def _fit_in_memory(model: FrozenModel, batch: list[Prompt]) -> None:
    """Turns gradient checkpointing on at the first batch that needs it."""
    if model.base.backend.device.type != "cuda" or model.text.training:
        return
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    tokens = len(batch) * max(len(example.tokens) for example in batch)
    base, free = model.base, torch.cuda.mem_get_info()[0] + cached
    if needs_checkpointing(
        base.shape, tokens, free, base.foundation.rank, base.backend.dtype.itemsize
    ):
        model.checkpoint_gradients()
