"""The engine's operations on a CPU."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from same_kernels.cpu import modules, paged_attention
from same_kernels.cpu.fixed_point import pack
from same_kernels.cpu.matrix import Matrix
from same_kernels.cpu.products import EXPERT_ROWS
from same_kernels.cpu.program import (
    ADD_NORM,
    ATTEND,
    FEED_FORWARD,
    PROJECT,
    Operation,
    Plan,
    Program,
)
from same_kernels.interface import PAGE, Batch, Experts, Shape
from same_kernels.runs import route_runs, sequence_runs

_NO_PLAN = Plan(np.empty(0, np.int32), *[np.empty((0, 3), np.int32)] * 3)


class _Recording:
    """Stays `whole` while the operations form one chain, around one residual that began at zero."""

    def __init__(self, x: Tensor) -> None:
        self.operations: list[Operation] = []
        self.latest, self.whole = x, True
        self._residual: Tensor | None = None

    def add(self, operation: Operation, x: Tensor, residual: Tensor | None) -> None:
        if residual is not None and self._residual is None and not residual.any():
            self._residual = residual
        self.whole &= x is self.latest and (residual is None or residual is self._residual)
        self.operations.append(operation)


class CpuBackend:
    """Activations are float32. `weights` is the dtype of matrices and of products' inputs."""

    device = torch.device("cpu")
    dtype = torch.float32

    def __init__(self, weights: torch.dtype) -> None:
        self._like = torch.empty(0, dtype=weights).numpy()
        self._programs: WeakKeyDictionary[object, Program] = WeakKeyDictionary()
        self._recording: _Recording | None = None

    def pack(self, *linears: nn.Linear) -> Matrix:
        return Matrix(torch.cat([linear.weight for linear in linears]), self._like)

    def pack_experts(self, shrink: Tensor, expand: Tensor) -> tuple[Tensor, ...]:
        by_projection = shrink.transpose(0, 1)
        rows = torch.cat([by_projection[:, :, :-1].flatten(1, 2), by_projection[:, :, -1]], 1)
        first = pack(rows.flatten(0, 1).float().numpy(), self._like)
        second = [
            pack(own.flatten(0, 1).T.float().contiguous().numpy(), self._like)
            for own in expand.unbind(1)
        ]
        parts = (*first, *(np.stack(part) for part in zip(*second, strict=True)))
        return tuple(torch.from_numpy(part.ravel()) for part in parts)

    def accelerate(self, module: nn.Module) -> None:
        modules.accelerate(module, self._like)

    def new_cache(self, shape: Shape, pages: int) -> Tensor:
        padded = -(-shape.head_size // PAGE) * PAGE
        return torch.empty(shape.layers, 2, pages, shape.kv_heads, PAGE * padded)

    def run(
        self, forward: Callable[[Tensor, Plan], Tensor], embeddings: Tensor, batch: Batch
    ) -> Tensor:
        """The first run of a `forward` is recorded, and later ones replay it if they can."""
        queries = sequence_runs(batch, paged_attention.QUERY_ROWS)
        plan = Plan(batch.positions, batch.pages, queries, route_runs(batch, EXPERT_ROWS))
        if program := self._programs.get(forward):
            return _execute(program, embeddings, torch.zeros_like(embeddings), plan)
        self._recording = recording = _Recording(embeddings)
        try:
            out = forward(embeddings, plan)
        finally:
            self._recording = None
        if recording.whole and out is recording.latest:
            self._programs[forward] = Program(recording.operations, self._like)
        return out

    def project(self, x: Tensor, matrix: Matrix) -> Tensor:
        return self._do(Operation(PROJECT, matrix.packed, (matrix.outputs, 0)), x)

    def add_norm(self, x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
        return self._do(Operation(ADD_NORM, (weight.numpy(), np.array([eps]))), x, residual)

    def attend(
        self, qkv: Tensor, rotations: Tensor, cache: Tensor, shape: Shape, plan: Plan
    ) -> Tensor:
        arrays = rotations.numpy(), cache.numpy()
        return self._do(Operation(ATTEND, arrays, (shape.heads, shape.head_size)), qkv, None, plan)

    def feed_forward(
        self,
        x: Tensor,
        residual: Tensor,
        matrices: Sequence[Matrix],
        experts: Sequence[Experts],
        plan: Plan,
    ) -> Tensor:
        arrays = [
            array
            for matrix, bank in zip(matrices, experts, strict=True)
            for array in (*matrix.packed, *(own.numpy() for own in (bank.counts, *bank.buffers)))
        ]
        sizes = experts[0].rank, matrices[1].inputs
        return self._do(Operation(FEED_FORWARD, arrays, sizes), x, residual, plan)

    def _do(
        self, operation: Operation, x: Tensor, residual: Tensor | None = None, plan: Plan = _NO_PLAN
    ) -> Tensor:
        if self._recording:
            self._recording.add(operation, x, residual)
        out = _execute(
            Program([operation], self._like), x, x if residual is None else residual, plan
        )
        if self._recording:
            self._recording.latest = out
        return out


def _execute(program: Program, x: Tensor, residual: Tensor, plan: Plan) -> Tensor:
    return torch.from_numpy(program(x.numpy(), residual.numpy(), plan, torch.get_num_threads()))
