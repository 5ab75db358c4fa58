"""Attention with no mask and no cache, for vision towers."""

import numpy as np
from numba import prange

from same_kernels.cpu.compiler import Array, leaf, new_tickets, parallel, take_ticket
from same_kernels.cpu.fixed_point import Packed, even, narrow, pack
from same_kernels.cpu.products import multiply
from same_kernels.cpu.rows import exponentiate
from same_kernels.cpu.tile import ROWS

_QUERY_ROWS = 2 * ROWS


@leaf
def _attend_head(
    queries: Array,
    head: int,
    keys: Packed,
    values: Packed,
    scale: float,
    out: Array,
    scores: Array,
    narrowed: Array,
    scales: Array,
) -> None:
    length, size = scores.shape[1], queries.shape[2]
    for first in range(0, len(queries), _QUERY_ROWS):
        block = out[first : first + _QUERY_ROWS]
        rows = len(block)
        for row in range(rows):
            scales[row] = narrow(queries[first + row, head], narrowed[row][: even(size)])
        multiply(narrowed[:rows], scales, keys.panels, keys.scales, None, scores[:rows])
        for row in range(rows):
            share = exponentiate(scores[row], scale)
            scales[row] = share * narrow(scores[row], narrowed[row][: even(length)])
        multiply(narrowed[:rows], scales, values.panels, values.scales, None, block)


@parallel
def attend(
    queries: Array, keys: Array, values: Array, scale: float, like: Array, out: Array, threads: int
) -> None:
    """All are [pictures, tokens, heads, head size]. Products run in the dtype of `like`."""
    pictures, length, heads, size = keys.shape
    tickets = new_tickets(1)
    for _ in prange(threads):
        scores = np.empty((_QUERY_ROWS, length), np.float32)
        narrowed = np.empty((_QUERY_ROWS, even(max(length, size))), like.dtype)
        scales = np.empty(_QUERY_ROWS, np.float32)
        piece = take_ticket(tickets[0])
        while piece < pictures * heads:
            picture, head = divmod(piece, heads)
            _attend_head(
                queries[picture],
                head,
                pack(keys[picture, :, head], like),
                pack(values[picture, :, head].T, like),
                scale,
                out[picture, :, head],
                scores,
                narrowed,
                scales,
            )
            piece = take_ticket(tickets[0])
