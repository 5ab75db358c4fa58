"""A batch as the kernels read it: a few tables of int32, which reach the device in one copy.

A table of zeros is all padding. Such a row of a batch stores its key in page 0 and is in no run,
and such a run has no rows. So one recorded launch serves every batch that fits its tables.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from same_kernels.interface import BASE_ROUTE, PAGE, Batch, Indices
from same_kernels.runs import route_runs, sequence_runs

_ALIGNMENT = 4  # Triton compiles a kernel again for a pointer that is not on 16 bytes


@triton.jit
def read_run(runs: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Its owner, its first row and its end row. Offsets made from them may not fit 32 bits."""
    run = runs + 3 * index
    return tl.load(run).to(tl.int64), tl.load(run + 1).to(tl.int64), tl.load(run + 2).to(tl.int64)


@dataclass(frozen=True)
class Kind:
    """What decides which kernels a step launches."""

    decode: bool  # every sequence adds one token
    routed: bool  # some sequence has experts

    @property
    def sequence_rows(self) -> int:
        return 1 if self.decode else 64

    @property
    def route_rows(self) -> int:
        return 16 if self.decode else 64


@dataclass(frozen=True)
class Plan:
    kind: Kind
    positions: Tensor  # [tokens]
    slots: Tensor  # [tokens]: page · PAGE + place in the page
    routes: Tensor  # [tokens]
    sequence_runs: Tensor  # [runs, 3]: where its sequence starts in `pages`, first row, end row
    route_runs: Tensor  # [runs, 3]: route, first row, end row
    pages: Tensor  # every sequence's page table, end to end


@dataclass(frozen=True)
class Layout:
    """The sizes of a step's tables. The page tables come last, and have no fixed size."""

    kind: Kind
    tokens: int
    sequence_runs: int
    route_runs: int

    def holds(self, other: "Layout") -> bool:
        return (
            self.kind == other.kind
            and self.tokens >= other.tokens
            and self.sequence_runs >= other.sequence_runs
            and self.route_runs >= other.route_runs
        )

    @property
    def starts(self) -> list[int]:
        sizes = (self.tokens,) * 3 + (3 * self.sequence_runs, 3 * self.route_runs)
        return [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]

    def plan(self, flat: Tensor) -> Plan:
        """Views of `flat`, which holds what `Tables.flatten` gave."""
        *per_token, sequences, routes, pages = flat.tensor_split(self.starts[1:])
        positions, slots, token_routes = (table[: self.tokens] for table in per_token)
        sequences = sequences[: 3 * self.sequence_runs].view(-1, 3)
        routes = routes[: 3 * self.route_runs].view(-1, 3)
        return Plan(self.kind, positions, slots, token_routes, sequences, routes, pages)


class Tables:
    """A batch's tables on the host. `layout` is the smallest that holds them."""

    def __init__(self, batch: Batch) -> None:
        positions, sequences = batch.positions, len(batch.routes)
        kind = Kind(len(positions) == sequences, bool((batch.routes != BASE_ROUTE).any()))
        owners = np.repeat(np.arange(sequences), np.diff(batch.starts))
        slots = batch.pages[owners, positions // PAGE] * PAGE + positions % PAGE
        by_sequence = sequence_runs(batch, kind.sequence_rows)
        by_sequence[:, 0] *= batch.pages.shape[1]
        by_route = route_runs(batch, kind.route_rows, with_base=True)
        self.layout = Layout(kind, len(positions), len(by_sequence), len(by_route))
        self._tables: list[Indices] = [
            table.ravel()
            for table in (
                positions,
                slots,
                batch.routes[owners],
                by_sequence,
                by_route,
                batch.pages,
            )
        ]

    def flatten(self, layout: Layout) -> Tensor:
        starts = layout.starts
        flat = np.zeros(starts[-1] + len(self._tables[-1]), np.int32)
        for start, table in zip(starts, self._tables, strict=True):
            flat[start : start + len(table)] = table
        return torch.from_numpy(flat)
