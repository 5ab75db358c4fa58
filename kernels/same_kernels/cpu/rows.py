"""Sums, maxima and exponentials over a contiguous float32 row.

They are spelled out, rather than left to fast-math, so that every copy that LLVM makes rounds
alike. That is what keeps a token's result independent of its batch, to the last bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from same_kernels.cpu.compiler import Array, call, leaf

_WIDTH = 32
_SINGLE, _WORD, _INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_SINGLE, _WIDTH)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _add(builder: Any, first: Any, second: Any) -> Any:
    return builder.fadd(first, second)


def _reduction(start: float, term: Callable[[Any, Any], Any], join: Callable[..., Any]) -> Any:
    """Joins `term` of every value: lane by lane, then the lanes pairwise, then what is left."""

    @intrinsic
    def reduce(typing_context: Any, row: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(row)(context, builder, arguments[0])
            vectors = builder.bitcast(array.data, _VECTOR.as_pointer())
            whole = builder.udiv(array.nitems, _INDEX(_WIDTH))

            def fold(initial: Any, values: Any, first: Any, end: Any) -> Any:
                result = cgutils.alloca_once_value(builder, initial)
                with cgutils.for_range(builder, end, first) as loop:
                    value = term(builder, builder.load(builder.gep(values, [loop.index]), align=4))
                    builder.store(join(builder, builder.load(result), value), result)
                return builder.load(result)

            lanes = fold(_VECTOR([start] * _WIDTH), vectors, _INDEX(0), whole)
            while (half := lanes.type.count // 2) > 0:
                picks = (ir.VectorType(_WORD, half)([*range(at, at + half)]) for at in (0, half))
                lanes = join(builder, *(builder.shuffle_vector(lanes, lanes, p) for p in picks))
            done = builder.mul(whole, _INDEX(_WIDTH))
            return fold(builder.extract_element(lanes, _WORD(0)), array.data, done, array.nitems)

        return types.float32(row), emit

    return reduce


total = _reduction(0.0, lambda builder, x: x, _add)
energy = _reduction(0.0, lambda builder, x: builder.fmul(x, x), _add)
peak = _reduction(-np.inf, lambda builder, x: x, _larger)
peak_energy = _reduction(0.0, lambda builder, x: builder.fmul(x, x), _larger)


@intrinsic
def _fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(builder, "llvm.fmuladd.f32", _SINGLE, *arguments)

    return types.float32(types.float32, types.float32, types.float32), emit


@intrinsic
def nearest(typing_context: Any, x: Any) -> Any:
    """Rounds to an int32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Adding 1.5 · 2²³ leaves the rounded value in the low bits, for |x| < 2²².
        shifted = builder.bitcast(builder.fadd(arguments[0], _SINGLE(1.5 * 2**23)), _WORD)
        return builder.sub(shifted, _WORD(0x4B400000))

    return types.int32(types.float32), emit


@intrinsic
def _times_power_of_two(typing_context: Any, x: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, raised = builder.bitcast(arguments[0], _WORD), builder.shl(arguments[1], _WORD(23))
        return builder.bitcast(builder.add(bits, raised), _SINGLE)

    return types.float32(types.float32, types.int32), emit


LOG2_E = 1.4426950408889634


@leaf
def exp2(x: np.float32) -> np.float32:
    """2ˣ within 3e-7 of its value, for x ≤ 60. Unlike libm's, it vectorises."""
    # The floor keeps later products clear of slow subnormal numbers.
    x = x if x > np.float32(-60) else np.float32(-60)
    whole = nearest(x)
    part = x - np.float32(whole)
    series = _fused(part, np.float32(1.32647273e-3), np.float32(9.67151305e-3))
    series = _fused(part, series, np.float32(5.55073375e-2))
    series = _fused(part, series, np.float32(2.40222421e-1))
    series = _fused(part, series, np.float32(6.93146978e-1))
    return _times_power_of_two(_fused(part, series, np.float32(1)), whole)


@leaf
def times_sigmoid(x: np.float32, power: np.float32) -> np.float32:
    """x / (1 + 2^power)"""
    return x / (np.float32(1) + exp2(power if power < np.float32(60) else np.float32(60)))


@leaf
def exponentiate(row: Array, scale: float) -> np.float32:
    """Turns `row` into softmax(scale · row) up to a factor, and returns that factor."""
    largest, factor = peak(row), np.float32(scale * LOG2_E)
    for i in range(len(row)):
        row[i] = exp2((row[i] - largest) * factor)
    return np.float32(1) / total(row)
