"""The engine's operations on a CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from same_kernels.cpu import elementwise, modules, paged_attention
from same_kernels.cpu.compiler import Array
from same_kernels.cpu.fixed_point import pack
from same_kernels.cpu.matrix import Matrix
from same_kernels.cpu.products import EXPERT_ROWS, routed_product
from same_kernels.cpu.views import array, tensor
from same_kernels.interface import PAGE, Batch, Experts, Indices, Shape
from same_kernels.runs import route_runs, sequence_runs


@dataclass(frozen=True)
class Plan:
    batch: Batch
    sequence_runs: Indices
    route_runs: Indices
    threads: int


class CpuBackend:
    """Activations are float32. `weights` is the dtype of matrices and of products' inputs."""

    device = torch.device("cpu")
    dtype = torch.float32

    def __init__(self, weights: torch.dtype) -> None:
        self._like = torch.empty(0, dtype=weights).numpy()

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
        queries = sequence_runs(batch, paged_attention.QUERY_ROWS)
        plan = Plan(batch, queries, route_runs(batch, EXPERT_ROWS), torch.get_num_threads())
        return forward(embeddings, plan)

    def project(self, x: Tensor, matrix: Matrix) -> Tensor:
        return tensor(matrix(array(x)))

    def add_norm(self, x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
        out = np.empty_like(addend := array(x))
        elementwise.add_norm(addend, array(residual), array(weight), eps, out)
        return tensor(out)

    def attend(
        self, qkv: Tensor, rotations: Tensor, cache: Tensor, shape: Shape, plan: Plan
    ) -> Tensor:
        batch = plan.batch
        tokens = len(batch.positions)
        out = np.empty((tokens, shape.heads, shape.head_size), np.float32)
        paged_attention.attend(
            array(qkv).reshape(tokens, -1, shape.head_size),
            array(rotations),
            array(cache),
            batch.positions,
            batch.pages,
            plan.sequence_runs,
            out,
            plan.threads,
        )
        return tensor(out.reshape(tokens, -1))

    def feed_forward(
        self,
        x: Tensor,
        residual: Tensor,
        matrices: Sequence[Matrix],
        experts: Sequence[Experts],
        plan: Plan,
    ) -> Tensor:
        tokens, ffn = len(plan.batch.positions), matrices[1].inputs
        routed, wide = np.zeros((tokens, 2, ffn), np.float32), np.empty((tokens, ffn), np.float32)
        frozen = _project_routed(array(x), matrices[0], experts[0], routed, plan)
        elementwise.swiglu(frozen, routed.reshape(tokens, -1), wide)
        routed = array(residual).reshape(tokens, 1, -1)
        return tensor(_project_routed(wide, matrices[1], experts[1], routed, plan))


def _project_routed(x: Array, matrix: Matrix, bank: Experts, routed: Array, plan: Plan) -> Array:
    """Returns the frozen product, and adds the experts' share to `routed`."""
    out = np.empty((len(x), matrix.outputs), np.float32)
    shrink, shrink_scales, expand, expand_scales = map(array, bank.buffers)
    routed_product(
        x,
        *matrix.packed,
        out,
        plan.route_runs,
        array(bank.counts),
        shrink,
        shrink_scales,
        expand,
        expand_scales,
        bank.rank,
        routed,
        plan.threads,
    )
    return out
