"""How kernels are compiled, and how threads share their work."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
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
        return numba.njit(function, error_model="numpy", nogil=True, **options)

    return decorate


# A leaf allocates nothing, so its views need no reference counts, over which threads would fight.
leaf = _compiler(_nrt=False)
# For helpers that return a view, which a leaf may not.
inlined = _compiler(inline="always")
serial = _compiler(cache=True)
parallel = _compiler(cache=True, parallel=True)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emits a call to one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def use_threads(count: int) -> None:
    """Sets how many threads run the calling thread's kernels, torch's included."""
    count = min(count, numba.config.NUMBA_NUM_THREADS)
    if not count == torch.get_num_threads() == numba.get_num_threads():
        numba.set_num_threads(count)
        torch.set_num_threads(count)


@serial
def new_tickets(count: int) -> Array:
    """Counters, each on its own cache line. In a parallel function, np.zeros would be a region."""
    return np.zeros((count, 16), np.int64)


@intrinsic
def take_ticket(typing_context: Any, counter: Any) -> Any:
    """Atomically `counter[0]++`, so that a delayed thread just takes fewer pieces of work."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit
