"""All that needs a real GPU: streams, pinned memory and graphs."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

Small = TypeVar("Small")
Work = Callable[[], object]
# Gives, for each piece of work, something that does it again on the same memory.
Recorder = Callable[[Sequence[Work]], Sequence[Work]]


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor that `device` can copy while the host goes on.

    Each call takes a new block, and torch hands none out again before its copies have ended. So
    the host may stage the next step while this one's copy still waits in the stream.
    """
    return tensor.pin_memory() if device.type == "cuda" else tensor


def side_by_side(
    side: torch.cuda.Stream | None, small: Callable[[], Small], large: Callable[[], Tensor]
) -> tuple[Small, Tensor]:
    """Hides `small` behind `large`.

    Each stream waits for the other, before and after. That is also what makes it safe for one to
    use memory that the other allocated.
    """
    if side is None:
        return small(), large()
    main = torch.cuda.current_stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        hidden = small()
    shown = large()
    main.wait_stream(side)
    return hidden, shown


def record_graphs(works: Sequence[Work]) -> list[Work]:
    """The graphs share their scratch memory, so each must leave its result outside it."""
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    replays: list[Work] = []
    for work in works:
        # Kernels compile, and cuBLAS allocates, on first use. A capture allows neither.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            work()
        graph = torch.cuda.CUDAGraph()
        # In the default mode, an allocation by any other thread would spoil the capture.
        with _no_collection(), torch.cuda.graph(graph, pool, stream, "thread_local"):
            work()
        replays.append(graph.replay)
    return replays


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting an older graph in the middle of a capture would spoil it too."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
