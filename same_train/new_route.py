"""The experts that a task's training starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from same_kernels.interface import ROUTE_WIDTH
from same_train.checkpoints.manifest import Task
from same_train.checkpoints.store import Store
from same_train.methods import Method
from same_train.models.loading import BaseModel
from same_train.route_weights import (
    GROUPS,
    Experts,
    RouteWeights,
    Stack,
    copy_expert,
    experts_of,
    tensor_name,
    zero_stack,
)
from same_train.rules import expert_activation
from same_train.rules.history import History, Inputs

FRESH = "fresh"


@dataclass(frozen=True)
class Start:
    """All are copies, so training leaves the stored tasks as they are."""

    weights: RouteWeights
    experts: Experts  # labelled with the file that each came from, or FRESH
    # For each layer, the slots of experts that run but are not trained.
    frozen: Sequence[Sequence[int]] = ()
    # For each layer, the only slots that run in training. The others come back for inference.
    active: Sequence[Sequence[int]] = ()

    @property
    def fresh(self) -> int:
        return sum(label == FRESH for _, label in self.experts[0])

    def for_training(self) -> RouteWeights:
        if not self.active:
            return self.weights
        return [
            {group: Stack(*(part[list(slots)] for part in stack)) for group, stack in own.items()}
            for own, slots in zip(self.weights, self.active, strict=True)
        ]

    def for_serving(self, trained: RouteWeights) -> RouteWeights:
        if not self.active:
            return trained
        for own, slots, theirs in zip(self.weights, self.active, trained, strict=True):
            for index, slot in enumerate(slots):
                copy_expert(theirs, index, own, slot)
        return self.weights


def new_route(
    base: BaseModel,
    store: Store,
    tasks: Sequence[Task],
    method: Method,
    fresh: int,
    history: History,
    inputs: Inputs,
) -> Start:
    # A task's later routes may know little but its corrections.
    routes = [] if method.bank == "separate" else [task.routes[0] for task in tasks]
    paths = {digest: store.verified(digest) for digest in {d for r in routes for d in r.files}}
    stored = [experts_of(route) for route in routes]
    shared = method.bank == "shared" and bool(routes)
    fresh = 0 if shared else fresh
    weights, experts, chosen = [], [], []
    for layer in range(base.shape.layers):
        latest = list({number: file for own in stored for number, file in own[layer]}.items())
        slots = list(range(len(latest)))
        if 3 in method.rules and latest:
            slots = _activate([(n, paths[file]) for n, file in latest], layer, history, inputs)
        older = latest if shared else [latest[slot] for slot in slots[: ROUTE_WIDTH - fresh]]
        weights.append(_stacks(base, layer, [(n, paths[file]) for n, file in older], fresh))
        experts.append(older + [(history.experts_made + index, FRESH) for index in range(fresh)])
        # A layer of a shared bank must train something.
        chosen.append(slots or [int(history.importance[layer].argmin())] if shared else [])
    if not shared or 3 not in method.rules:
        return Start(weights, experts)
    if method.form.published:
        return Start(weights, experts, active=chosen)
    pairs = zip(experts, chosen, strict=True)
    return Start(weights, experts, [sorted({*range(len(all_))} - {*own}) for all_, own in pairs])


def _stacks(
    base: BaseModel, layer: int, older: Sequence[tuple[int, Path]], fresh: int
) -> dict[str, Stack]:
    stacks = {}
    for group in GROUPS:
        stack = zero_stack(base.shape, group, len(older) + fresh, base.foundation.rank)
        # As in LoRA, B starts at zero.
        bound = stack.shrink.shape[-1] ** -0.5
        stack.shrink.uniform_(-bound, bound)
        for slot, (number, path) in enumerate(older):
            for part, tensor in stack._asdict().items():
                tensor[slot] = _read(path, tensor_name(layer, number, group, part))
        stacks[group] = stack
    return stacks


def _activate(
    latest: Sequence[tuple[int, Path]], layer: int, history: History, inputs: Inputs
) -> list[int]:
    useful = history.importance.new_zeros(len(latest))
    for group in GROUPS:
        routers = [_read(path, tensor_name(layer, n, group, "shrink"))[:, -1] for n, path in latest]
        x = inputs[layer, group]
        useful += expert_activation.utilisation(x, torch.stack(routers).to(x))
    return expert_activation.activate(useful, history.importance[layer, [n for n, _ in latest]])


def _read(path: Path, name: str) -> Tensor:
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)
