"""The second half of the routed experts, Σᵢ Bᵢ(ωᵢAᵢx), fused with what follows it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from same_kernels.gpu.plan import Plan, read_run
from same_kernels.interface import ROUTE_WIDTH, Experts

_COLUMNS = 64


@triton.jit
def _add_experts(
    total: tl.tensor,
    low: tl.tensor,
    matrix: tl.tensor,
    count: tl.tensor,
    live_rows: tl.tensor,
    live_columns: tl.tensor,
    OUTPUTS: tl.constexpr,
    PROJECTIONS: tl.constexpr,
    RANK: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tensor:
    """`low` points at each row's lanes for one projection, `matrix` at each column's first Bᵀ."""
    for start in range(0, WIDTH * RANK, LANES):
        lane = start + tl.arange(0, LANES)
        used = lane < count * RANK
        offset = (lane // RANK * (PROJECTIONS * RANK) + lane % RANK) * OUTPUTS
        left = tl.load(low + lane[None, :], live_rows & used[None, :], 0.0)
        right = tl.load(matrix + offset[:, None], used[:, None] & live_columns, 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    return total


@triton.jit(do_not_specialize_on_alignment=["counts"])
def _expand(
    lows: tl.tensor,
    bank: tl.tensor,
    counts: tl.tensor,
    runs: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    OUTPUTS: tl.constexpr,
    P: tl.constexpr,
    RANK: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Adds the experts of P projections to `base`. Two are gate and up, and go through SwiGLU."""
    route, first, end = read_run(runs, tl.program_id(1))
    if first == end:
        return
    count = tl.load(counts + route)
    row = (first + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    rows, columns = row < end, column < OUTPUTS
    low = lows + row * (P * WIDTH * RANK)
    matrix = bank + route * (WIDTH * P * RANK * OUTPUTS) + column
    frozen = base + row * (P * OUTPUTS) + column

    total = tl.load(frozen, rows & columns, 0.0).to(tl.float32)
    total = _add_experts(total, low, matrix, count, rows, columns, OUTPUTS, P, RANK, WIDTH, LANES)
    if P == 2:
        low, matrix = low + WIDTH * RANK, matrix + RANK * OUTPUTS
        up = tl.load(frozen + OUTPUTS, rows & columns, 0.0).to(tl.float32)
        up = _add_experts(up, low, matrix, count, rows, columns, OUTPUTS, P, RANK, WIDTH, LANES)
        total = total * tl.sigmoid(total) * up
    tl.store(out + row * OUTPUTS + column, total, rows & columns)


def _launch(lows: Tensor, base: Tensor, out: Tensor, experts: Experts, plan: Plan) -> None:
    outputs = out.shape[1]
    _expand[triton.cdiv(outputs, _COLUMNS), len(plan.route_runs)](
        lows,
        experts.buffers[1],
        experts.counts,
        plan.route_runs,
        base,
        out,
        OUTPUTS=outputs,
        P=base.shape[1] // outputs,
        RANK=experts.rank,
        WIDTH=ROUTE_WIDTH,
        ROWS=plan.kind.route_rows,
        COLUMNS=_COLUMNS,
        LANES=32 if out.dtype == torch.float32 else 64,
        num_warps=2 if plan.kind.decode else 4,
    )


def expand_swiglu(lows: Tensor | None, gate_up: Tensor, experts: Experts, plan: Plan) -> Tensor:
    """silu(gate) · up, each with its experts added. A step with no experts has no `lows`."""
    out = gate_up.new_empty(len(gate_up), gate_up.shape[1] // 2)
    # With a count of zero nothing is read through the pointer, so any will do.
    _launch(gate_up if lows is None else lows, gate_up, out, experts, plan)
    return out


def expand_into(lows: Tensor, residual: Tensor, experts: Experts, plan: Plan) -> None:
    _launch(lows, residual, residual, experts, plan)
