"""The first half of the routed experts: ωᵢ Aᵢx for each expert i of a token's route.

A route's row of the bank is a plain matrix of [experts · P · (rank + 1), inputs], so one product
gives every Aᵢx and the router's logits, and a route with fewer experts is less work. That product
is too narrow to fill a GPU, so it is split along its input. A second kernel adds the parts up in a
fixed order, which atomics would not, and applies the router.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from same_kernels.gpu.plan import Plan, read_run
from same_kernels.interface import ROUTE_WIDTH, Experts

_LANES = 64


@triton.jit(do_not_specialize_on_alignment=["counts"])
def _shrink(
    x: tl.tensor,
    bank: tl.tensor,
    counts: tl.tensor,
    runs: tl.tensor,
    parts: tl.tensor,
    INPUTS: tl.constexpr,
    EXPERT_LANES: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    STEPS: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    route, first, end = read_run(runs, tl.program_id(2))
    used = tl.load(counts + route) * EXPERT_LANES
    if tl.program_id(0) * LANES >= used:
        return
    row, split = (first + tl.arange(0, ROWS))[:, None], tl.program_id(1)
    lane = (tl.program_id(0) * LANES + tl.arange(0, LANES))[None, :]
    matrix = bank + (route * (WIDTH * EXPERT_LANES) + lane) * INPUTS
    product = tl.zeros((ROWS, LANES), tl.float32)
    for step in range(STEPS):
        index = (split * STEPS + step) * STEP + tl.arange(0, STEP)
        across, down = index[None, :], index[:, None]
        inputs = tl.load(x + row * INPUTS + across, (row < end) & (across < INPUTS), 0.0)
        weights = tl.load(matrix + down, (lane < used) & (down < INPUTS), 0.0)
        product = tl.dot(inputs, weights, product, input_precision="ieee")
    part = parts + (row * SPLITS + split) * (WIDTH * EXPERT_LANES)
    tl.store(part + lane, product, (row < end) & (lane < used))


@triton.jit(do_not_specialize=["tokens"], do_not_specialize_on_alignment=["counts"])
def _weigh(
    parts: tl.tensor,
    counts: tl.tensor,
    routes: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    PROJECTIONS: tl.constexpr,
    RANK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    SPLITS_PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Blocks are [rows, splits, lanes] until the splits are summed."""
    row, projection = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    count = tl.load(counts + tl.load(routes + row, row < tokens, 0))[:, None]
    split = tl.arange(0, SPLITS_PADDED)[None, :, None]
    part = (row[:, None, None] * SPLITS + split) * (WIDTH * PROJECTIONS) + projection
    part = parts + part * (RANK + 1)

    expert = tl.arange(0, WIDTH)[None, :]
    offset = (expert * (PROJECTIONS * (RANK + 1)))[:, None, :]
    written = (split < SPLITS) & (expert < count)[:, None, :]
    logits = tl.sum(tl.load(part + offset + RANK, written, 0.0), 1)
    logits = tl.where(expert < count, logits, -1e30)
    top = tl.max(logits, 1)[:, None]
    mass = tl.sum(tl.exp(logits - top), 1)[:, None]

    lane = (tl.program_id(2) * LANES + tl.arange(0, LANES))[None, :]
    used = lane < count * RANK
    lane_offset = (lane // RANK * (PROJECTIONS * (RANK + 1)))[:, None, :]
    lane_written = (split < SPLITS) & used[:, None, :]
    low = tl.sum(tl.load(part + lane_offset + (lane % RANK)[:, None, :], lane_written, 0.0), 1)
    logit = tl.sum(tl.load(part + lane_offset + RANK, lane_written, 0.0), 1)
    weight = tl.exp(tl.where(used, logit, top) - top) / mass
    own = out + (row[:, None] * PROJECTIONS + projection) * (WIDTH * RANK)
    tl.store(own + lane, low * weight, used)


def shrink(x: Tensor, experts: Experts, projections: int, plan: Plan) -> Tensor:
    """[tokens, P, ROUTE_WIDTH · rank]. Lanes past a token's last expert are left unwritten."""
    (tokens, inputs), rank = x.shape, experts.rank
    span, step, stages = (256, 256, 1) if plan.kind.decode else (1024, 128, 3)
    if x.dtype == torch.float32:  # twice the shared memory, and no tensor cores
        step, stages = 64, 1
    splits, expert_lanes = triton.cdiv(inputs, span), projections * (rank + 1)
    parts = x.new_empty(tokens, splits, ROUTE_WIDTH * expert_lanes, dtype=torch.float32)
    _shrink[triton.cdiv(parts.shape[2], _LANES), splits, len(plan.route_runs)](
        x,
        experts.buffers[0],
        experts.counts,
        plan.route_runs,
        parts,
        INPUTS=inputs,
        EXPERT_LANES=expert_lanes,
        WIDTH=ROUTE_WIDTH,
        SPLITS=splits,
        STEPS=triton.cdiv(min(span, inputs), step),
        STEP=step,
        ROWS=plan.kind.route_rows,
        LANES=_LANES,
        num_stages=stages,
    )

    out = x.new_empty(tokens, projections, ROUTE_WIDTH * rank)
    padded = triton.next_power_of_2(splits)
    rows = max(1, 16 // padded)
    _weigh[triton.cdiv(tokens, rows), projections, triton.cdiv(out.shape[2], _LANES)](
        parts,
        experts.counts,
        plan.routes,
        out,
        tokens,
        PROJECTIONS=projections,
        RANK=rank,
        WIDTH=ROUTE_WIDTH,
        SPLITS=splits,
        SPLITS_PADDED=padded,
        ROWS=rows,
        LANES=_LANES,
    )
    return out
