"""Runs a back end's operations on random numbers, at a model's own shape, beside the reference.

A driver, a compiler or a card that gets a kernel wrong would otherwise show only as bad answers.
It also compiles the kernels before the first request.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from same_kernels.gpu import reference
from same_kernels.interface import PAGE, ROUTE_WIDTH, Backend, Batch, Experts, KernelFault, Shape

# The largest error of any row, as a share of its length: a few roundings of each type.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2.4e-2}
_EXPERT_COUNTS = (0, ROUTE_WIDTH, 3)  # by route
_LONG = 70  # more than one run of rows, and more than one block of keys
_PAGES = 6  # for each sequence


def check(backend: Backend[Any, Any], shape: Shape, rank: int, sequences: int) -> None:
    tolerance = TOLERANCES[backend.dtype]
    try:
        errors = dict(Trial(backend, shape, rank, sequences).errors())
    except Exception as cause:
        raise KernelFault(_message(backend, f"a kernel did not run ({cause})")) from cause
    for operation, error in errors.items():
        if not error <= tolerance:  # NaN fails too
            fault = f"{operation} is off by {error:.1e}, where {tolerance:.1e} is allowed"
            raise KernelFault(_message(backend, fault))


def _message(backend: Backend[Any, Any], fault: str) -> str:
    return (
        f"The GPU kernels failed their self-check in {backend.dtype}: {fault}. Check that the "
        "driver suits this build of PyTorch, try another --dtype, or pass --device cpu."
    )


class Trial:
    """One layer with random weights. All memory that the kernels must not read holds NaN."""

    def __init__(self, backend: Backend[Any, Any], shape: Shape, rank: int, sequences: int) -> None:
        self._backend, self._shape = backend, shape
        self._generator = torch.Generator(backend.device).manual_seed(0)
        hidden, ffn = shape.hidden, shape.ffn
        self._weights = [self._matrix(ffn, hidden), self._matrix(ffn, hidden)]
        self._weights.append(self._matrix(hidden, ffn))
        gate, up, down = map(_linear, self._weights)
        self._matrices = backend.pack(gate, up), backend.pack(down)
        self._stacks = [
            [
                (self._matrix(count, p, rank + 1, inputs), self._random(count, p, rank, outputs))
                for p, inputs, outputs in ((2, hidden, ffn), (1, ffn, hidden))
            ]
            for count in _EXPERT_COUNTS
        ]
        for stacks in self._stacks:
            for _, expand in stacks:
                expand *= rank**-0.5
        self._experts = [self._bank(group, rank) for group in range(2)]

        self._routes = np.array([1, 2, 0], np.int32)[3 * np.arange(sequences) // sequences]
        pages = np.random.default_rng(0).permutation(sequences * _PAGES) + 1
        self._pages = pages.astype(np.int32).reshape(sequences, _PAGES)
        self._cache = backend.new_cache(replace(shape, layers=1), pages.size + 1)[0]
        self._cache.fill_(torch.nan)
        angles = 3 * self._random(_PAGES * PAGE, shape.head_size // 2).float()
        self._rotations = torch.cat([angles.cos(), angles.sin()], 1)
        width = (shape.heads + 2 * shape.kv_heads) * shape.head_size
        self._history = [self._random(0, width) for _ in range(sequences)]

    def errors(self) -> Iterator[tuple[str, float]]:
        """Each operation's error, in each kind of step. One step continues the last."""
        others = len(self._history) - 1
        steps = {
            "a batch of prompts": [_LONG] + [1 + index % 3 for index in range(others)],
            "a prompt's next chunk": [PAGE + 1],
            "a full decode step": [1] * (others + 1),
            "a lone decode step": [1],
        }
        yield "the residual sum and norm", self._add_norm()
        for step, lengths in steps.items():
            batch = self._batch(lengths)
            yield f"RoPE and attention, in {step},", self._attend(batch)
            yield f"the routed feed-forward, in {step},", self._feed_forward(batch)
        unrouted = replace(batch, routes=np.zeros_like(batch.routes))
        yield "the base model's feed-forward", self._feed_forward(unrouted)

    def _add_norm(self) -> float:
        x, residual = self._random(2, _LONG, self._shape.hidden)
        weight, eps = self._random(self._shape.hidden), self._shape.norm_eps
        x[0], residual[0] = x[0] * eps**0.5, 0  # a row so small that eps matters
        summed = x.double() + residual
        normed = self._backend.add_norm(x, residual, weight, eps)
        expected = reference.rms_norm(summed, weight, eps)
        return _error(torch.cat([normed, residual]), torch.cat([expected, summed]))

    def _attend(self, batch: Batch) -> float:
        shape, rotations, expected = self._shape, self._rotations, []
        qkv = self._random(len(batch.positions), self._history[0].shape[1])
        for index, own in enumerate(qkv.split(np.diff(batch.starts).tolist())):
            whole = self._history[index] = torch.cat([self._history[index], own])
            expected.append(reference.attention(whole, rotations, shape)[-len(own) :])

        def forward(x: Tensor, plan: Any) -> Tensor:
            return self._backend.attend(x, rotations, self._cache, shape, plan)

        return _error(self._backend.run(forward, qkv, batch), torch.cat(expected))

    def _feed_forward(self, batch: Batch) -> float:
        x, residual = self._random(2, len(batch.positions), self._shape.hidden)
        residual *= 0.1
        expected = residual.to(torch.float64, copy=True)
        routes = np.repeat(batch.routes, np.diff(batch.starts))
        for route in np.unique(routes):
            rows = np.flatnonzero(routes == route).tolist()
            expected[rows] += reference.feed_forward(x[rows], self._weights, self._stacks[route])

        def forward(x: Tensor, plan: Any) -> Tensor:
            out = self._backend.feed_forward(x, residual, self._matrices, self._experts, plan)
            return out.double() + residual

        return _error(self._backend.run(forward, x, batch), expected)

    def _batch(self, lengths: list[int]) -> Batch:
        """The first sequences each add that many tokens."""
        pairs = zip(self._history, lengths, strict=False)
        positions = np.concatenate([len(past) + np.arange(length) for past, length in pairs])
        starts, count = np.cumsum([0, *lengths], dtype=np.int32), len(lengths)
        return Batch(positions.astype(np.int32), starts, self._pages[:count], self._routes[:count])

    def _bank(self, group: int, rank: int) -> Experts:
        device = self._backend.device
        packed = [self._backend.pack_experts(*stacks[group]) for stacks in self._stacks[1:]]
        buffers = []
        for parts in zip(*packed, strict=True):
            unread = torch.nan if parts[0].is_floating_point() else -1
            buffer = parts[0].new_full((len(_EXPERT_COUNTS), len(parts[0])), unread, device=device)
            for row, part in zip(buffer[1:], parts, strict=True):
                row[: len(part)] = part
            buffers.append(buffer)
        counts = torch.tensor(_EXPERT_COUNTS, dtype=torch.int32, device=device)
        return Experts(rank, counts, tuple(buffers))

    def _random(self, *size: int) -> Tensor:
        device, dtype = self._backend.device, self._backend.dtype
        return torch.randn(size, generator=self._generator, device=device, dtype=dtype)

    def _matrix(self, *size: int) -> Tensor:
        return self._random(*size) * size[-1] ** -0.5


def _linear(weight: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    return linear


def _error(got: Tensor, expected: Tensor) -> float:
    return ((got - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
