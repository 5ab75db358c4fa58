"""What the engine asks of a device. `Matrix` and `Plan` are each back end's own types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

PAGE = 16  # tokens in a KV page
ROUTE_WIDTH = 8  # the most experts that a route has in one layer
BASE_ROUTE = 0  # the bank's row that holds no expert

Indices = NDArray[np.int32]
Matrix = TypeVar("Matrix")
Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Shape:
    """The sizes of a Llama."""

    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocab: int
    context: int
    norm_eps: float


@dataclass(frozen=True)
class Batch:
    """One step's tokens, flat, on the host. Sequences on one route are adjacent.

    Sequence `s` owns rows `starts[s]:starts[s + 1]`, which have consecutive positions. It keeps
    position `p` in page `pages[s, p // PAGE]`. Page 0 belongs to no sequence, so that padding
    has somewhere to write.
    """

    positions: Indices  # [tokens]
    starts: Indices  # [sequences + 1]
    pages: Indices  # [sequences, most pages]
    routes: Indices  # [sequences], rows of the expert bank


@dataclass(frozen=True)
class Experts:
    """Every resident route's experts for the projections of one layer that read the same input.

    A projection adds Σᵢ ωᵢ BᵢAᵢx over the experts of a token's route, with ω = softmax(W_G x).
    The engine rewrites the rows of unused routes in place, between steps.
    """

    rank: int
    counts: Tensor  # [routes], int32: how many experts each has
    buffers: tuple[Tensor, ...]  # [routes, size]: each row starts with what `pack_experts` gave


class Backend(Protocol, Generic[Matrix, Plan]):
    device: torch.device
    dtype: torch.dtype  # of activations and the KV cache

    def pack(self, *linears: nn.Linear) -> Matrix:
        """One matrix whose outputs are those of `linears` (which have no bias), side by side."""

    def pack_experts(self, shrink: Tensor, expand: Tensor) -> tuple[Tensor, ...]:
        """One route's experts for P projections, as flat tensors on the host.

        `shrink` is [experts, P, rank + 1, inputs]: the rows of A, then the router's row.
        `expand` is [experts, P, rank, outputs]: Bᵀ, already scaled by alpha / rank.
        """

    def accelerate(self, module: nn.Module) -> None:
        """Readies a frozen transformers module to run on this back end, in place."""

    def new_cache(self, shape: Shape, pages: int) -> Tensor:
        """[layers, 2, pages, ...], with room for `PAGE` tokens in a page."""

    def run(
        self,
        forward: Callable[[Tensor, Plan], Tensor],
        embeddings: Tensor,
        batch: Batch,
    ) -> Tensor:
        """Plans `batch` and returns `forward(embeddings, plan)`, with a row for each token.

        A back end may replay an earlier run, so `forward` must depend on nothing but its arguments
        and tensors that stay in place.
        """

    def project(self, x: Tensor, matrix: Matrix) -> Tensor: ...

    def add_norm(self, x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
        """Adds `x` to `residual` in place, and returns the RMS norm of the sum."""

    def attend(
        self, qkv: Tensor, rotations: Tensor, cache: Tensor, shape: Shape, plan: Plan
    ) -> Tensor:
        """Applies RoPE, stores keys and values in one layer's `cache`, and attends causally.

        `rotations` is float32 [context, head_size]: each position's cosines, then its sines.
        """

    def feed_forward(
        self,
        x: Tensor,
        residual: Tensor,
        matrices: Sequence[Matrix],
        experts: Sequence[Experts],
        plan: Plan,
    ) -> Tensor:
        """down(silu(gate x) · up x) with routed experts; both sequences are (gate and up, down).

        The caller adds the result to `residual`. A back end may add a share of it there itself.
        """


@dataclass(frozen=True)
class StepLimits:
    """The most that a batch may hold."""

    sequences: int
    tokens: int
    routes: int  # besides the base model's
    context: int  # positions in one sequence
    decodes: bool  # whether steps of one token a sequence are usual


class KernelFault(RuntimeError):
    """A kernel does not run, or gives wrong results, on this machine."""


@runtime_checkable
class Rehearsing(Protocol):
    """A back end that tries out its work at start-up, and records it to replay."""

    def check(self, shape: Shape, rank: int, sequences: int) -> None:
        """Raises `KernelFault` unless every operation agrees with a plain reference."""

    def record_steps(
        self, forward: Callable[[Tensor, Any], Tensor], hidden: int, limits: StepLimits
    ) -> Callable[[Tensor, Batch], Tensor]:
        """A faster `Backend.run` of `forward`, whose result is valid until its next call.

        Batches are padded, and a recording is replayed.
        """

    def record_module(self, module: nn.Module, size: Sequence[int]) -> Callable[[Tensor], Tensor]:
        """A faster `module`, for inputs of that size that come from the host."""
