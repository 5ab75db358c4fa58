"""A route's experts as tensors, and their names in a checkpoint's files."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from same_kernels.interface import ROUTE_WIDTH, Shape
from same_train.checkpoints.manifest import Route
from same_train.checkpoints.store import Store
from same_train.errors import BadCheckpoint

# Projections that read the same input are stored, and run, together.
GROUPS = {"gate_up": ("gate_proj", "up_proj"), "down": ("down_proj",)}


class Stack(NamedTuple):
    """One layer's experts for the P projections of a group."""

    shrink: Tensor  # [experts, P, rank + 1, inputs]: the rows of A, then the router's row
    expand: Tensor  # [experts, P, rank, outputs]: Bᵀ, scaled by alpha / rank

    @property
    def rank(self) -> int:
        return self.expand.shape[2]

    @property
    def routers(self) -> Tensor:
        """[experts, P, inputs]"""
        return self.shrink[:, :, -1]

    def deal(self, experts: int, a: Tensor, b: Tensor | None = None) -> None:
        """Gives rows of A, and of Bᵀ, to the last `experts` in turn, until they are full."""
        for index in range(min(len(a), experts * self.rank)):
            row, expert = divmod(index, experts)
            self.shrink[expert - experts, :, row] = a[index]
            if b is not None:
                self.expand[expert - experts, :, row] = b[index]


# For each layer, a stack for each group.
RouteWeights = list[dict[str, Stack]]
Tensors = dict[str, Tensor]
# For each layer and slot, the expert's number and a label.
Experts = list[list[tuple[int, str]]]


def zero_stack(shape: Shape, group: str, experts: int, rank: int) -> Stack:
    inputs, outputs = (shape.hidden, shape.ffn) if group == "gate_up" else (shape.ffn, shape.hidden)
    front = experts, len(GROUPS[group])
    return Stack(torch.zeros(*front, rank + 1, inputs), torch.zeros(*front, rank, outputs))


def tensor_name(layer: int, number: int, group: str, part: str) -> str:
    return f"{layer}.{number}.{group}.{part}"


def _names(layer: int, number: int) -> Iterator[tuple[str, str, int]]:
    for group in GROUPS:
        for index, part in enumerate(Stack._fields):
            yield tensor_name(layer, number, group, part), group, index


def name_tensors(weights: RouteWeights, numbers: Sequence[Sequence[int | None]]) -> Tensors:
    """An expert whose number is None is left out."""
    return {
        name: stacks[group][part][slot].to("cpu", torch.float16, copy=True).contiguous()
        for layer, (stacks, own) in enumerate(zip(weights, numbers, strict=True))
        for slot, number in enumerate(own)
        if number is not None
        for name, group, part in _names(layer, number)
    }


def write_route(weights: RouteWeights, experts: Experts, write: Callable[[Tensors], str]) -> Route:
    """Experts with one label go in one file. Routes share a file when theirs come out the same."""
    labels = list(dict.fromkeys(label for layer in experts for _, label in layer))
    files = [
        write(
            name_tensors(
                weights, [[n if of == label else None for n, of in own] for own in experts]
            )
        )
        for label in labels
    ]
    layers = tuple(tuple((n, labels.index(label)) for n, label in own) for own in experts)
    return Route(files=tuple(files), layers=layers)


def experts_of(route: Route) -> Experts:
    """Labelled with their files."""
    return [[(number, route.files[file]) for number, file in layer] for layer in route.layers]


def load_route(store: Store, route: Route, shape: Shape, rank: int) -> RouteWeights:
    return read_route(route, lambda digest: load_file(store.verified(digest)), shape, rank)


def copy_expert(source: dict[str, Stack], slot: int, target: dict[str, Stack], to: int) -> None:
    """From one layer's stacks to another's."""
    for group in GROUPS:
        for theirs, ours in zip(source[group], target[group], strict=True):
            ours[to] = theirs[slot]


def read_route(
    route: Route, read: Callable[[str], Tensors], shape: Shape, rank: int
) -> RouteWeights:
    """Refuses a route whose files have a tensor missing, misshapen or belonging to no expert."""
    widths = [len(experts) for experts in route.layers]
    if len(widths) != shape.layers or not all(0 < width <= ROUTE_WIDTH for width in widths):
        raise BadCheckpoint(f"A route needs 1 to {ROUTE_WIDTH} experts in {shape.layers} layers.")
    files = [read(digest) for digest in route.files]
    weights = []
    for layer, experts in enumerate(route.layers):
        stacks = {group: zero_stack(shape, group, len(experts), rank) for group in GROUPS}
        for slot, (number, file) in enumerate(experts):
            for name, group, part in _names(layer, number):
                target, tensor = stacks[group][part][slot], files[file].pop(name, None)
                if tensor is None or tensor.shape != target.shape:
                    fault = "missing from" if tensor is None else "the wrong shape in"
                    raise BadCheckpoint(f"Tensor {name} is {fault} file {route.files[file]}.")
                target.copy_(tensor)
        weights.append(stacks)
    for digest, unused in zip(route.files, files, strict=True):
        if unused:
            raise BadCheckpoint(f"Tensor {min(unused)} of file {digest} belongs to no expert.")
    return weights
