"""The experts that a new task starts from: fresh ones, and copies of older ones."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from same_kernels.interface import ROUTE_WIDTH
from same_train.checkpoints.manifest import Task
from same_train.checkpoints.store import Store
from same_train.models.loading import BaseModel
from same_train.route_weights import GROUPS, RouteWeights, tensor_name, zero_stack
from same_train.rules import expert_activation
from same_train.rules.history import History, Inputs


def new_route(
    base: BaseModel,
    store: Store,
    tasks: Sequence[Task],
    history: History,
    inputs: Inputs,
    fresh: int,
) -> tuple[RouteWeights, list[list[int]]]:
    """The weights, and each layer's expert numbers. Training copies leaves `tasks` as they are."""
    paths = {digest: store.verified(digest) for task in tasks for digest in task.routes[0].files}
    weights, numbers = [], []
    for layer in range(base.shape.layers):
        latest = {
            number: paths[task.routes[0].files[file]]
            for task in tasks
            for number, file in task.routes[0].layers[layer]
        }
        older = _choose(latest, layer, history, inputs, ROUTE_WIDTH - fresh)
        stacks = {
            group: zero_stack(base.shape, group, len(older) + fresh, base.foundation.rank)
            for group in GROUPS
        }
        for group, stack in stacks.items():
            # As in LoRA, B starts at zero.
            bound = stack.shrink.shape[-1] ** -0.5
            stack.shrink.uniform_(-bound, bound)
            for slot, number in enumerate(older):
                for part, tensor in stack._asdict().items():
                    tensor[slot] = _read(latest[number], tensor_name(layer, number, group, part))
        weights.append(stacks)
        numbers.append(older + [history.experts_made + index for index in range(fresh)])
    return weights, numbers


def _choose(
    latest: dict[int, Path], layer: int, history: History, inputs: Inputs, most: int
) -> list[int]:
    if not latest:
        return []
    numbers, useful = list(latest), history.importance.new_zeros(len(latest))
    for group in GROUPS:
        routers = [
            _read(path, tensor_name(layer, number, group, "shrink"))[:, -1]
            for number, path in latest.items()
        ]
        x = inputs[layer, group]
        useful += expert_activation.utilisation(x, torch.stack(routers).to(x))
    chosen = expert_activation.activate(useful, history.importance[layer, numbers], most)
    return [numbers[index] for index in chosen]


def _read(path: Path, name: str) -> Tensor:
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)
