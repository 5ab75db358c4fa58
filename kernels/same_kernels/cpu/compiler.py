"""Numba decorators, and the scalar helpers that Numba lacks."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache watches only a function's own file. With every source in the name, it cannot
# serve a kernel whose helpers have changed.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:8]


def _compiler(**options: bool | str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{_SOURCES}"
        return numba.njit(function, fastmath=True, error_model="numpy", nogil=True, **options)

    return decorate


# A leaf allocates nothing, so its views need no reference counts, over which threads would fight.
leaf = _compiler(_nrt=False)
# For helpers that return a view, which a leaf may not.
inlined = _compiler(inline="always")
serial = _compiler(cache=True)
parallel = _compiler(cache=True, parallel=True)


def use_threads(count: int) -> None:
    """Sets how many threads run the calling thread's kernels, torch's included."""
    count = min(count, numba.config.NUMBA_NUM_THREADS)
    if not count == torch.get_num_threads() == numba.get_num_threads():
        numba.set_num_threads(count)
        torch.set_num_threads(count)


@serial
def new_tickets(count: int) -> Array:
    # Inside a parallel function, np.zeros would be a parallel region of its own.
    return np.zeros(count, np.int64)


@intrinsic
def take_ticket(typing_context: Any, counter: Any) -> Any:
    """Atomically `counter[0]++`, so that a delayed thread just takes fewer pieces of work."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def _power_of_two(typing_context: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        biased = builder.add(builder.fptosi(arguments[0], word), word(127))
        return builder.bitcast(builder.shl(biased, word(23)), ir.FloatType())

    return types.float32(types.float32), emit


@intrinsic
def larger(typing_context: Any, first: Any, second: Any) -> Any:
    """`max` of two float32s, in the form that LLVM vectorises."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        kind = ir.FunctionType(single, [single, single])
        function = builder.module.declare_intrinsic("llvm.maxnum", [single], kind)
        return builder.call(function, arguments, fastmath=("fast",))

    return types.float32(types.float32, types.float32), emit


@leaf
def exp(x: np.float32) -> np.float32:
    """eˣ within 1e-5 of its value for |x| < 41. Unlike libm's, it vectorises."""
    # The clamp keeps later products clear of overflow and of slow subnormal numbers.
    power = -larger(-larger(x * np.float32(1.442695041), np.float32(-60)), np.float32(-60))
    whole = np.rint(power)
    part = power - whole
    series = np.float32(1.33335581e-3) + part * np.float32(1.54035304e-4)
    series = np.float32(9.61812911e-3) + part * series
    series = np.float32(5.55041087e-2) + part * series
    series = np.float32(2.40226507e-1) + part * series
    series = np.float32(6.93147181e-1) + part * series
    return (np.float32(1) + part * series) * _power_of_two(whole)


@leaf
def exponentiate(row: Array, scale: np.float32) -> np.float32:
    """Turns `row` into softmax(scale · row) up to a factor, and returns that factor."""
    peak, total = row[0], np.float32(0)
    for i in range(len(row)):
        peak = larger(peak, row[i])
    for i in range(len(row)):
        row[i] = exp((row[i] - peak) * scale)
        total += row[i]
    return np.float32(1) / total
