"""Causal attention over KV pages, for prompts, chunks of prompts and decoding alike.

A lane is one query head of one token. Lanes that read the same key head share a program, so its
pages are read once for the whole group. A small decode batch cannot fill the GPU that way, so each
sequence's keys are split among several programs, whose results a second kernel joins.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from same_kernels.gpu.plan import Plan, read_run
from same_kernels.interface import PAGE

_MOST_SPLITS = 16
_PROGRAMS_A_PROCESSOR = 4


@triton.jit
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    pages: tl.tensor,
    positions: tl.tensor,
    runs: tl.tensor,
    out: tl.tensor,
    log_masses: tl.tensor,
    SCALE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    SPLIT: tl.constexpr,
    LANES: tl.constexpr,
    KEYS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    table, first, end = read_run(runs, tl.program_id(1))
    kv_head, first_lane = tl.program_id(0) % KV_HEADS, tl.program_id(0) // KV_HEADS * LANES
    if first + first_lane // GROUP >= end:
        return
    lane, column = first_lane + tl.arange(0, LANES), tl.arange(0, COLUMNS)[None, :]
    row = first + lane // GROUP
    vector = (row * KV_HEADS + kv_head) * GROUP + lane % GROUP
    inside = (row < end)[:, None] & (column < SIZE)
    query = tl.load(queries + vector[:, None] * SIZE + column, inside, 0.0)
    position = tl.load(positions + row, row < end, 0)

    split, splits, length = tl.program_id(2), tl.num_programs(2), tl.max(position, 0) + 1
    stretch = tl.cdiv(length, splits * KEYS) * KEYS
    stop = tl.minimum(length, (split + 1) * stretch)
    # Finite, so that a lane that sees no key in this split gives zeros rather than NaN.
    top = tl.full((LANES,), -1e30, tl.float32)
    mass = tl.zeros((LANES,), tl.float32)
    weighted = tl.zeros((LANES, COLUMNS), tl.float32)
    for start in range(split * stretch, stop, KEYS):
        seen = start + tl.arange(0, KEYS)
        page = tl.load(pages + table + seen // PAGE, seen < stop, 0).to(tl.int64)
        cached = (((page * KV_HEADS + kv_head) * PAGE + seen % PAGE) * SIZE)[:, None] + column
        # The rest of a page may hold NaN, which even a weight of zero would let through.
        stored = (seen < stop)[:, None] & (column < SIZE)
        key = tl.load(keys + cached, stored, 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * SCALE
        scores = tl.where(seen[None, :] <= position[:, None], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        fade, weights = tl.exp2(top - new_top), tl.exp2(scores - new_top[:, None])
        value = tl.load(values + cached, stored, 0.0)
        weighted *= fade[:, None]
        weighted = tl.dot(weights.to(value.dtype), value, weighted, input_precision="ieee")
        mass = mass * fade + tl.sum(weights, 1)
        top = new_top

    mass = tl.maximum(mass, 1e-30)
    part = vector * splits + split
    tl.store(out + part[:, None] * SIZE + column, weighted / mass[:, None], inside)
    if SPLIT:
        tl.store(log_masses + part, top + tl.log2(mass), row < end)


@triton.jit(do_not_specialize=["splits"])
def _join(
    parts: tl.tensor,
    log_masses: tl.tensor,
    out: tl.tensor,
    splits: tl.tensor,
    SIZE: tl.constexpr,
    MOST_SPLITS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    vector, split, column = tl.program_id(0), tl.arange(0, MOST_SPLITS), tl.arange(0, COLUMNS)
    part = vector * splits + split
    log_mass = tl.load(log_masses + part, split < splits, float("-inf"))
    share = tl.exp2(log_mass - tl.max(log_mass, 0))
    inside = (split < splits)[:, None] & (column < SIZE)[None, :]
    means = tl.load(parts + part[:, None] * SIZE + column[None, :], inside, 0.0)
    joined = tl.sum(means * share[:, None], 0) / tl.sum(share, 0)
    tl.store(out + vector * SIZE + column, joined, column < SIZE)


def attend(queries: Tensor, cache: Tensor, plan: Plan, processors: int) -> Tensor:
    """`cache`, [2, pages, KV heads, PAGE, head size], already holds this step's keys."""
    (tokens, heads, size), kv_heads, runs = queries.shape, cache.shape[2], len(plan.sequence_runs)
    group, columns = heads // kv_heads, max(16, triton.next_power_of_2(size))
    splits, lanes = 1, 64
    if plan.kind.decode:
        wanted = _PROGRAMS_A_PROCESSOR * processors // (runs * kv_heads)
        splits, lanes = max(1, min(_MOST_SPLITS, wanted)), 16
    keys, warps, stages = (16, 2, 3) if splits > 1 else (64, 4, 3)
    if queries.dtype == torch.float32:  # twice the shared memory, and no tensor cores
        lanes, keys, stages = min(lanes, 32), min(keys, 32), 1

    out = parts = log_masses = torch.empty_like(queries)
    if splits > 1:
        parts = out.new_empty(tokens, heads, splits, size, dtype=torch.float32)
        log_masses = parts.new_empty(tokens, heads, splits)
    _attend[kv_heads * triton.cdiv(plan.kind.sequence_rows * group, lanes), runs, splits](
        queries,
        *cache.unbind(),
        plan.pages,
        plan.positions,
        plan.sequence_runs,
        parts,
        log_masses,
        SCALE=math.log2(math.e) / math.sqrt(size),
        KV_HEADS=kv_heads,
        GROUP=group,
        SIZE=size,
        PAGE=PAGE,
        SPLIT=splits > 1,
        LANES=lanes,
        KEYS=keys,
        COLUMNS=columns,
        num_warps=warps,
        num_stages=stages,
    )
    if splits > 1:
        _join[(tokens * heads,)](parts, log_masses, out, splits, size, _MOST_SPLITS, columns)
    return out.view(tokens, -1)
