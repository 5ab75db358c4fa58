"""Causal attention over the paged cache, for prefill and decode alike.

A page holds keys as [head size, PAGE] and values as [PAGE, head size]. Either is then the right
side of a tile as it lies.
"""

import numpy as np
from numba import prange

from same_kernels.cpu.compiler import Array, leaf, new_tickets, parallel, take_ticket
from same_kernels.cpu.rows import exponentiate
from same_kernels.cpu.tile import ROWS, make_tile
from same_kernels.interface import PAGE

QUERY_ROWS = 8  # the most tokens in one piece of work
_LINE = 4 * PAGE  # the bytes that a tile reads in one step
_tile = make_tile(PAGE)


@leaf
def _rotate_and_store(heads: Array, rotation: Array, cache: Array, page: int, slot: int) -> None:
    """`heads` is one token's [queries, keys and values, head size]."""
    kv_heads, size, half = cache.shape[2], heads.shape[1], heads.shape[1] // 2
    cos, sin = rotation[:half], rotation[half:]
    for head in range(len(heads) - kv_heads):
        low, high = heads[head][:half], heads[head][half:]
        for i in range(half):
            low[i], high[i] = low[i] * cos[i] - high[i] * sin[i], high[i] * cos[i] + low[i] * sin[i]
    for head in range(kv_heads):
        key, value = heads[head - 2 * kv_heads], heads[head - kv_heads]
        keys, values = cache[0, page, head], cache[1, page, head]
        values = values[slot * (len(values) // PAGE) :]
        for i in range(size):
            keys[i * PAGE + slot] = key[i]
            values[i] = value[i]


@leaf
def _store_run(
    qkv: Array, rotations: Array, cache: Array, positions: Array, pages: Array, run: Array
) -> None:
    for row in range(run[1], run[2]):
        page, slot = divmod(positions[row], PAGE)
        _rotate_and_store(qkv[row], rotations[positions[row]], cache, pages[run[0], page], slot)


@leaf
def _to_next_page(cache: Array, pages: Array, start: int, length: int) -> int:
    """In bytes. Pages lie anywhere, so the processor cannot guess which to fetch."""
    following = min(start + PAGE, length - 1) // PAGE
    return (pages[following] - pages[start // PAGE]) * cache.strides[1]


@leaf
def _weigh_values(weights: Array, cache: Array, pages: Array, head: int, out: Array) -> None:
    padded = cache.shape[3] // PAGE
    for start in range(0, weights.shape[1], PAGE):
        page = cache[1, pages[start // PAGE], head].reshape(PAGE, padded)
        values = page[: weights.shape[1] - start]
        onward = _to_next_page(cache, pages, start, weights.shape[1])
        for row in range(0, len(out), ROWS):
            for column in range(0, out.shape[1], PAGE):
                block = out[row : row + ROWS, column : column + PAGE]
                ahead = onward + column * (_LINE - 4), _LINE
                _tile(weights[row:, start:], values[:, column:], None, None, block, block, ahead)


@leaf
def _attend_run(
    qkv: Array,
    cache: Array,
    pages: Array,
    position: int,
    head: int,
    out: Array,
    queries: Array,
    scores: Array,
) -> None:
    """Attends from consecutive tokens, the first at `position`, through one key head."""
    tokens, heads, size = out.shape
    group, length = heads // cache.shape[2], position + tokens
    rows, padded = tokens * group, cache.shape[3] // PAGE
    for row in range(rows):
        for i in range(size):
            queries[row, i] = qkv[row // group, head * group + row % group, i]
    for start in range(0, length, PAGE):
        keys = cache[0, pages[start // PAGE], head].reshape(padded, PAGE)[:size]
        ahead = _to_next_page(cache, pages, start, length), _LINE
        for row in range(0, rows, ROWS):
            block = scores[row : min(row + ROWS, rows), start : start + PAGE]
            _tile(queries[row:], keys, None, None, None, block, ahead)
    for row in range(rows):
        own, seen = scores[row], position + row // group + 1
        share = exponentiate(own[:seen], 1 / np.sqrt(size))
        for i in range(seen):
            own[i] *= share
        for i in range(seen, length):
            own[i] = 0
        for i in range(size):
            queries[row, i] = 0
    _weigh_values(scores[:, :length], cache, pages, head, queries[:rows])
    for row in range(rows):
        for i in range(size):
            out[row // group, head * group + row % group, i] = queries[row, i]


@parallel
def attend(
    qkv: Array,
    rotations: Array,
    cache: Array,
    positions: Array,
    pages: Array,
    runs: Array,
    out: Array,
    threads: int,
) -> None:
    """`qkv` and `out` are [tokens, heads, head size]; `runs` is (sequence, first row, end row)."""
    if len(runs) == 1:
        _store_run(qkv, rotations, cache, positions, pages, runs[0])
    else:
        for run in prange(len(runs)):
            _store_run(qkv, rotations, cache, positions, pages, runs[run])
    kv_heads, tickets = cache.shape[2], new_tickets(1)
    rows = QUERY_ROWS * out.shape[1] // kv_heads
    for _ in prange(threads):
        queries = np.empty((rows, out.shape[2]), np.float32)
        scores = np.empty((rows, pages.shape[1] * PAGE), np.float32)
        piece = take_ticket(tickets[0])
        while piece < len(runs) * kv_heads:
            head, index = divmod(piece, len(runs))
            own, first, end = pages[runs[index, 0]], runs[index, 1], runs[index, 2]
            _attend_run(
                qkv[first:end], cache, own, positions[first], head, out[first:end], queries, scores
            )
            piece = take_ticket(tickets[0])
