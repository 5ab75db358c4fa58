"""Frozen products, with routed experts running beside them in the same parallel region."""

from typing import NamedTuple

import numpy as np
from numba import prange

from same_kernels.cpu.compiler import (
    Array,
    inlined,
    leaf,
    new_tickets,
    parallel,
    take_ticket,
)
from same_kernels.cpu.fixed_point import even, narrow
from same_kernels.cpu.rows import exponentiate
from same_kernels.cpu.tile import PANEL, ROWS, make_tile
from same_kernels.interface import ROUTE_WIDTH

EXPERT_ROWS = 4 * ROWS  # the most tokens in one piece of the experts' work
_BLOCK_BYTES = 192 * 1024  # of inputs, which stay in the L2 cache while panels pass by
_PIECE_BYTES = 32 * 1024  # of panels in one piece of work
_NEIGHBOURS = 4
# With few rows a product waits for memory, which delivers more to several streams than to one.
_STREAMS, _FEW_ROWS = 3, 2
_tile, _wide_tile = make_tile(PANEL), make_tile(_STREAMS * PANEL, _FEW_ROWS)


class Routed(NamedTuple):
    """The experts' part of a product."""

    runs: Array  # [pieces, 3]: route, first row, end row
    counts: Array  # [routes]
    shrink: Array  # [routes, size]: one matrix of every A and router row
    shrink_scales: Array
    expand: Array  # [routes, size]: for each projection, a matrix of its Bs side by side
    expand_scales: Array
    rank: int
    out: Array  # [tokens, projections, outputs], added to


@leaf
def multiply(
    x: Array, x_scales: Array, panels: Array, scales: Array, addend: Array | None, out: Array
) -> None:
    """`out = addend + x @ panels`, on one thread."""
    streamed = len(panels) - len(panels) % _STREAMS if len(x) <= _FEW_ROWS else 0
    for panel in range(0, streamed, _STREAMS):
        first, own = panel * PANEL, panels[panel : panel + _STREAMS]
        block = out[:, first : first + _STREAMS * PANEL]
        if addend is None:
            _wide_tile(x, own, x_scales, scales[first:], None, block, None)
        else:
            _wide_tile(x, own, x_scales, scales[first:], addend[:, first:], block, None)
    # Each tile fetches its share of the next panel. With just one tile, the processor's own
    # prefetcher does better alone.
    tiles = -(-len(x) // ROWS)
    pace = panels.strides[1] // tiles if tiles > 1 else 0
    for panel in range(streamed, len(panels)):
        first, end, own = panel * PANEL, (panel + 1) * PANEL, panels[panel]
        for row in range(0, len(x), ROWS):
            ahead = (panels.strides[0] + row // ROWS * pace * len(own) if pace else 0), pace
            block = out[row : row + ROWS, first:end]
            if addend is None:
                _tile(x[row:], own, x_scales[row:], scales[first:], None, block, ahead)
            else:
                before = addend[row:, first:]
                _tile(x[row:], own, x_scales[row:], scales[first:], before, block, ahead)


@inlined
def _panels(flat: Array, index: int, outputs: int, inputs: int) -> Array:
    """The panels of matrix `index` among equal ones at the start of `flat`."""
    count, group = -(-outputs // PANEL), 4 // flat.itemsize
    size = count * PANEL * even(inputs)
    return flat[index * size : (index + 1) * size].reshape(count, -1, PANEL * group)


@leaf
def _run_experts(
    x: Array, x_scales: Array, routed: Routed, piece: int, low: Array, mixed: Array
) -> None:
    route, first, end = routed.runs[piece, 0], routed.runs[piece, 1], routed.runs[piece, 2]
    count, rank, rows = routed.counts[route], routed.rank, end - first
    _, projections, outputs = routed.out.shape
    lanes = count * rank
    shrink = _panels(routed.shrink[route], 0, projections * (lanes + count), x.shape[1])
    # `low` is wide enough for whole panels. Its last row holds the scales of `mixed`.
    multiply(x[first:end], x_scales[first:], shrink, routed.shrink_scales[route], None, low[:rows])
    for projection in range(projections):
        for row in range(rows):
            own = low[row][projection * (lanes + count) :]
            weights = own[lanes : lanes + count]
            share = exponentiate(weights, 1.0)
            for expert in range(count):
                for lane in range(expert * rank, (expert + 1) * rank):
                    own[lane] *= weights[expert] * share
            low[-1, row] = narrow(own[:lanes], mixed[row][: even(lanes)])
        expand = _panels(routed.expand[route], projection, outputs, lanes)
        scales = routed.expand_scales[route][projection * len(expand) * PANEL :]
        out = routed.out[first:end, projection]
        multiply(mixed[:rows], low[-1], expand, scales, out, out)


@leaf
def _run_frozen(
    x: Array,
    x_scales: Array,
    panels: Array,
    scales: Array,
    bias: Array | None,
    out: Array,
    tickets: Array,
    thread: np.int64,
) -> None:
    row_bytes = x.shape[1] * x.itemsize
    blocks = -(-len(x) * row_bytes // max(_BLOCK_BYTES, 8 * ROWS * row_bytes))
    height = -(-len(x) // (blocks * ROWS)) * ROWS
    width = max(1, _PIECE_BYTES // (PANEL * row_bytes))
    if len(x) <= _FEW_ROWS:
        width = -(-width // _STREAMS) * _STREAMS
    across = -(-len(panels) // width)
    # A thread reads its own share in order, as the processor's prefetcher likes, and then helps
    # its neighbours with theirs.
    threads, pieces = len(tickets) - 1, blocks * across
    for neighbour in range(min(threads, _NEIGHBOURS)):
        owner = (thread + neighbour) % threads
        first, end = owner * pieces // threads, (owner + 1) * pieces // threads
        piece = first + take_ticket(tickets[owner])
        while piece < end:
            row, panel = piece // across * height, piece % across * width
            rows, own, column = x[row : row + height], panels[panel : panel + width], panel * PANEL
            block = out[row : row + height, column:]
            if bias is None:
                multiply(rows, x_scales[row:], own, scales[column:], None, block)
            else:
                multiply(rows, x_scales[row:], own, scales[column:], bias[row:, column:], block)
            piece = first + take_ticket(tickets[owner])


@parallel
def _narrow_rows(x: Array, like: Array) -> tuple[Array, Array]:
    narrowed = np.empty((len(x), even(x.shape[1])), like.dtype)
    scales = np.empty(len(x), np.float32)
    if len(x) < 2 * ROWS:
        for row in range(len(x)):
            scales[row] = narrow(x[row], narrowed[row])
    else:
        for row in prange(len(x)):
            scales[row] = narrow(x[row], narrowed[row])
    return narrowed, scales


@parallel
def product(
    x: Array, panels: Array, scales: Array, bias: Array | None, out: Array, threads: int
) -> None:
    """`out = x @ panels + bias`, with `bias` broadcast to the shape of `out`."""
    narrowed, x_scales = _narrow_rows(x, panels)
    tickets = new_tickets(threads + 1)
    for thread in prange(threads):
        _run_frozen(narrowed, x_scales, panels, scales, bias, out, tickets, np.int64(thread))


@parallel
def routed_product(
    x: Array,
    panels: Array,
    scales: Array,
    out: Array,
    runs: Array,
    counts: Array,
    shrink: Array,
    shrink_scales: Array,
    expand: Array,
    expand_scales: Array,
    rank: int,
    routed_out: Array,
    threads: int,
) -> None:
    """`out = x @ panels`, and adds the experts' share to `routed_out`. See `Routed`."""
    narrowed, x_scales = _narrow_rows(x, panels)
    tickets = new_tickets(threads + 1)
    for thread in prange(threads):
        routed = Routed(
            runs, counts, shrink, shrink_scales, expand, expand_scales, rank, routed_out
        )
        low = np.empty((EXPERT_ROWS + 1, shrink_scales.shape[1] + EXPERT_ROWS), np.float32)
        mixed = np.empty((EXPERT_ROWS, ROUTE_WIDTH * rank), panels.dtype)
        piece = take_ticket(tickets[threads])
        while piece < len(runs):
            _run_experts(narrowed, x_scales, routed, piece, low, mixed)
            piece = take_ticket(tickets[threads])
        _run_frozen(narrowed, x_scales, panels, scales, None, out, tickets, np.int64(thread))
