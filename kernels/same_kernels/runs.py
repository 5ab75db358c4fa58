"""Cuts a batch into the runs of rows that one program, or one piece of work, takes."""

import numpy as np

from same_kernels.interface import BASE_ROUTE, Batch, Indices


def _cut(owners: Indices, firsts: Indices, ends: Indices, rows: int) -> Indices:
    spans = zip(owners.tolist(), firsts.tolist(), ends.tolist(), strict=True)
    runs = [
        (owner, start, min(start + rows, end))
        for owner, first, end in spans
        for start in range(first, end, rows)
    ]
    return np.array(runs, np.int32).reshape(-1, 3)


def sequence_runs(batch: Batch, rows: int) -> Indices:
    """[runs, 3]: sequence, first row, end row."""
    sequences = np.arange(len(batch.routes), dtype=np.int32)
    return _cut(sequences, batch.starts[:-1], batch.starts[1:], rows)


def route_runs(batch: Batch, rows: int, with_base: bool = False) -> Indices:
    """[runs, 3]: route, first row, end row. The base model's rows are left out unless asked for."""
    changes = np.flatnonzero(np.diff(batch.routes, prepend=-1, append=-1))
    routes, bounds = batch.routes[changes[:-1]], batch.starts[changes]
    routed = (routes != BASE_ROUTE) | with_base
    return _cut(routes[routed], bounds[:-1][routed], bounds[1:][routed], rows)
