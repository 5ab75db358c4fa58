"""Steps and modules that are recorded once, at start-up, and replayed on rewritten buffers."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from same_kernels.gpu.cuda import Recorder, pinned
from same_kernels.gpu.plan import Kind, Layout, Plan, Tables
from same_kernels.interface import PAGE, Batch, StepLimits

Forward = Callable[[Tensor, Plan], Tensor]

# Past this, launching a kernel takes the host less time than the GPU needs to run the one before.
_MOST_PROMPT_TOKENS = 1024


def run_eagerly(forward: Forward, embeddings: Tensor, tables: Tables) -> Tensor:
    flat = pinned(tables.flatten(tables.layout), embeddings.device)
    return forward(embeddings, tables.layout.plan(flat.to(embeddings.device, non_blocking=True)))


def bucket_sizes(least: int, most: int, widest_gap: int) -> list[int]:
    """Doubles from `least`, but by no more than `widest_gap`, and ends on `most`."""
    sizes = [min(least, most)]
    while sizes[-1] < most:
        sizes.append(min(2 * sizes[-1], sizes[-1] + widest_gap, most))
    return sizes


def bucket_layouts(limits: StepLimits) -> list[Layout]:
    """Smallest first. Each has runs enough for any batch of its tokens within `limits`."""
    sizes = {
        True: bucket_sizes(1, limits.sequences, 16) if limits.decodes else [],
        False: bucket_sizes(16, min(limits.tokens, _MOST_PROMPT_TOKENS), 64),
    }
    kinds = [Kind(decode, False) for decode in sizes]
    kinds += [Kind(decode, True) for decode in sizes if limits.routes]
    layouts = [
        Layout(
            kind,
            tokens,
            min(tokens, tokens // kind.sequence_rows + limits.sequences),
            min(tokens, tokens // kind.route_rows + 1 + kind.routed * limits.routes),
        )
        for kind in kinds
        for tokens in sizes[kind.decode]
    ]
    return sorted(layouts, key=lambda layout: layout.tokens)


class RecordedSteps:
    """`forward`, for every bucket. A batch that fits none runs eagerly.

    Routes reach the kernels through the tables and the bank, so a new task records nothing.
    """

    def __init__(
        self, forward: Forward, like: Tensor, limits: StepLimits, recorder: Recorder
    ) -> None:
        """`like` is one row of embeddings."""
        self._forward, layouts = forward, bucket_layouts(limits)
        self._embeddings = like.new_zeros(layouts[-1].tokens, like.shape[-1])
        self._states = torch.zeros_like(self._embeddings)
        size = max(layout.starts[-1] for layout in layouts)
        size += limits.sequences * -(-limits.context // PAGE)
        # Recording runs each step once. Zeros make it all padding, which touches no live page.
        self._tables = like.new_zeros(size, dtype=torch.int32)
        # Largest first, so that the others fit in the scratch memory that it leaves.
        with torch.no_grad():
            replays = recorder([partial(self._step, layout) for layout in reversed(layouts)])
        self._replays = list(zip(layouts, reversed(replays), strict=True))

    def __call__(self, embeddings: Tensor, batch: Batch) -> Tensor:
        tables = Tables(batch)
        for layout, replay in self._replays:
            if layout.holds(tables.layout):
                flat = pinned(tables.flatten(layout), embeddings.device)
                self._tables[: len(flat)].copy_(flat, non_blocking=True)
                self._embeddings[: len(embeddings)].copy_(embeddings)
                replay()
                return self._states[: len(embeddings)]
        return run_eagerly(self._forward, embeddings, tables)

    def _step(self, layout: Layout) -> None:
        states = self._forward(self._embeddings[: layout.tokens], layout.plan(self._tables))
        self._states[: layout.tokens].copy_(states)


def twin(module: nn.Module) -> nn.Module:
    """A module of its own on the very same weights."""
    shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    return copy.deepcopy(module, shared)


class RecordedModule:
    """A module for inputs of one size, which come from the host."""

    def __init__(self, module: nn.Module, example: Tensor, recorder: Recorder) -> None:
        # transformers leaves hooks that cannot be pickled on a module that it has run, and the
        # trainer is yet to be sent this one.
        self._module, self._input = twin(module), example
        with torch.no_grad():
            self._output = torch.empty_like(self._module(example))
            (self._replay,) = recorder([lambda: self._output.copy_(self._module(self._input))])

    def __call__(self, x: Tensor) -> Tensor:
        self._input.copy_(pinned(x, self._input.device).to(self._input.device, non_blocking=True))
        self._replay()
        return self._output.clone()  # a picture's features outlive the next picture's replay
