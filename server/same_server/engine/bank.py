"""The experts that are resident on the device. Its memory is set aside once and never moves."""

from typing import Any

import torch

from same_kernels.interface import ROUTE_WIDTH, Backend, Experts, Shape
from same_server.engine.sequence import PackedRoute
from same_train.route_weights import GROUPS, RouteWeights, zero_stack


def pack_route(key: str, weights: RouteWeights, backend: Backend[Any, Any]) -> PackedRoute:
    """Slow, and touches nothing shared: call it off the engine's thread."""
    parts = [
        [(len(stacks[group].shrink), backend.pack_experts(*stacks[group])) for group in GROUPS]
        for stacks in weights
    ]
    return PackedRoute(key, parts)


class Bank:
    """A row for each resident route, after the base model's empty one."""

    def __init__(self, backend: Backend[Any, Any], shape: Shape, rank: int, routes: int) -> None:
        widest = [backend.pack_experts(*zero_stack(shape, g, ROUTE_WIDTH, rank)) for g in GROUPS]
        with backend.device:
            self._counts = torch.zeros(shape.layers, len(GROUPS), routes + 1, dtype=torch.int32)
            self.layers = [
                [
                    Experts(
                        rank,
                        counts,
                        tuple(torch.empty(routes + 1, len(b), dtype=b.dtype) for b in buffers),
                    )
                    for counts, buffers in zip(layer_counts, widest, strict=True)
                ]
                for layer_counts in self._counts
            ]

    def load(self, row: int, route: PackedRoute) -> None:
        counts = torch.tensor([[count for count, _ in layer] for layer in route.parts])
        self._counts[:, :, row].copy_(counts, non_blocking=True)
        for layer, parts in zip(self.layers, route.parts, strict=True):
            for experts, (_, buffers) in zip(layer, parts, strict=True):
                for resident, buffer in zip(experts.buffers, buffers, strict=True):
                    resident[row, : len(buffer)].copy_(buffer, non_blocking=True)
