"""A chain of the engine's operations, run in one call that never takes the interpreter's lock.

Called one by one from Python, a step's 150 operations each start on caches that the weights have
just flushed, and each waits for the lock behind whatever else the server is doing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from same_kernels.cpu import elementwise, paged_attention
from same_kernels.cpu.compiler import Array, inlined, serial
from same_kernels.cpu.products import product, routed_product

ADD_NORM, PROJECT, ATTEND, FEED_FORWARD = range(4)


class Plan(NamedTuple):
    positions: Array
    pages: Array
    sequence_runs: Array
    route_runs: Array


class Operation(NamedTuple):
    """It reads the output of the one before. `_run` shows what each kind makes of the rest."""

    kind: int
    arrays: Sequence[Array]
    sizes: tuple[int, int] = (0, 0)


class Program:
    def __init__(self, operations: Sequence[Operation], like: Array) -> None:
        # Held, since the tables have only their addresses.
        self._arrays = [array for operation in operations for array in operation.arrays]
        assert all(array.flags.c_contiguous for array in self._arrays)
        self._like = like
        self._code = np.array([(own.kind, len(own.arrays), *own.sizes) for own in operations])
        self._table = np.array([(a.ctypes.data, *a.shape, 0, 0, 0)[:5] for a in self._arrays])

    def __call__(self, x: Array, residual: Array, plan: Plan, threads: int) -> Array:
        return _run(self._code, self._table, self._like, x, residual, *plan, threads)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@inlined
def _vector(row: Array, dtype: Any) -> Array:
    return carray(_pointer(row[0]), (row[1],), dtype)


@inlined
def _matrix(row: Array, dtype: Any) -> Array:
    return carray(_pointer(row[0]), (row[1], row[2]), dtype)


@inlined
def _panels(row: Array, dtype: Any) -> Array:
    return carray(_pointer(row[0]), (row[1], row[2], row[3]), dtype)


@serial
def _run(
    code: Array,
    table: Array,
    like: Array,
    x: Array,
    residual: Array,
    positions: Array,
    pages: Array,
    sequence_runs: Array,
    route_runs: Array,
    threads: int,
) -> Array:
    tokens, single = len(x), np.float32
    for kind, count, first, second in code:
        own, table = table[:count], table[count:]
        if kind == ADD_NORM:
            out, eps = np.empty_like(x), _vector(own[1], np.float64)[0]
            elementwise.add_norm(x, residual, _vector(own[0], single), eps, out)
        elif kind == PROJECT:  # to `first` outputs
            out = np.empty((tokens, first), single)
            product(x, _panels(own[0], like.dtype), _vector(own[1], single), None, out, threads)
        elif kind == ATTEND:  # with `first` heads of size `second`
            out, row = np.empty((tokens, first * second), single), own[1]
            paged_attention.attend(
                x.reshape(tokens, -1, second),
                _matrix(own[0], single),
                carray(_pointer(row[0]), (row[1], row[2], row[3], row[4]), single),
                positions,
                pages,
                sequence_runs,
                out.reshape(tokens, first, second),
                threads,
            )
        else:  # with experts of rank `first`, and a width of `second`
            # Gate and up, and then down, whose experts add straight to the residual.
            for routed in (np.zeros((tokens, 2, second), single), residual.reshape(tokens, 1, -1)):
                out = np.empty((tokens, routed.shape[1] * routed.shape[2]), single)
                routed_product(
                    x,
                    _panels(own[0], like.dtype),
                    _vector(own[1], single),
                    out,
                    route_runs,
                    _vector(own[2], np.int32),
                    _matrix(own[3], like.dtype),
                    _matrix(own[4], single),
                    _matrix(own[5], like.dtype),
                    _matrix(own[6], single),
                    first,
                    routed,
                    threads,
                )
                if routed.shape[1] == 2:
                    x, own = np.empty((tokens, second), single), own[7:]
                    elementwise.swiglu(out, routed.reshape(tokens, -1), x)
        x = out
    return x
