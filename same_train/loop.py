"""The training loop."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from same_train.errors import TrainingFailed
from same_train.experts import AttachedRoute
from same_train.frozen import FrozenModel
from same_train.memory import needs_checkpointing
from same_train.passes import Passes, score_of
from same_train.render import Prompt
from same_train.schedule import Clock, Schedule
from same_train.sink import Sink

_GROUPED_BATCHES = 16
_ANSWER_GRAIN = 32  # tokens


class Step(NamedTuple):
    done: int
    total: int  # falls if training stops early
    loss: float


def train(
    passes: Passes,
    schedule: Schedule,
    example: Callable[[int], Prompt],
    steer: Callable[[AttachedRoute], None],
    sink: Sink | None = None,
) -> Iterator[Step]:
    """Trains the attached experts. `steer` may change their gradients."""
    model, parameters, clock = passes.model, passes.route.parameters(), Clock(schedule)
    backend = model.base.backend
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.0, fused=True)
    scaler = torch.amp.GradScaler(backend.device.type, enabled=backend.dtype == torch.float16)
    # On a CPU, compiling would take longer than it saves.
    with model.training(compiled=backend.device.type == "cuda"):
        for batch in _batches(schedule, example):
            loss = _backward(passes, batch, scaler)
            scaler.unscale_(optimizer)
            if sink:
                sink.hide_from_gradients()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            steer(passes.route)
            optimizer.param_groups[0]["lr"] = clock.tick()
            scaler.step(optimizer)
            scaler.update()
            if sink:
                sink.restore()
            optimizer.zero_grad()
            if clock.wants_check:
                clock.check(score_of(passes.marks([*map(example, schedule.held_out)])).loss)
            yield Step(clock.done, clock.end, check_finite(loss.item(), f"at step {clock.done}"))
            if clock.done >= clock.end:
                return


def _backward(passes: Passes, batch: list[Prompt], scaler: torch.amp.GradScaler) -> Tensor:
    """Leaves every worker with the whole batch's gradients, and returns its loss."""
    parameters = passes.route.parameters()
    own, tokens = passes.team.share(batch), sum(len(example.answers) for example in batch)
    if own:
        _fit_in_memory(passes.model, own)
        loss = passes.loss(own) / tokens
    else:
        loss = 0 * torch.stack([parameter.sum() for parameter in parameters]).sum()
    scaler.scale(loss).backward()
    loss = loss.detach()
    passes.team.add_up([loss, *(p.grad for p in parameters if p.grad is not None)])
    return loss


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
        group = sorted(map(example, islice(order, size * count)), key=_length)
        batches = [group[start : start + size] for start in range(0, len(group), size)]
        yield from generator.sample(batches, len(batches))


def _length(example: Prompt) -> int:
    """An answer's exact length gives its class away, and batches of one class train badly."""
    return len(example.tokens) - len(example.answers) % _ANSWER_GRAIN


def _fit_in_memory(model: FrozenModel, batch: Sequence[Prompt]) -> None:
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
