"""The residual sum and the RMS norm that follows it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_ELEMENTS = 4096  # a program takes as many whole rows as fit


@triton.jit(do_not_specialize=["tokens"])
def _add_norm(
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    eps: tl.tensor,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    offset, inside = row * HIDDEN + column, (row < tokens) & (column < HIDDEN)
    summed = tl.load(x + offset, inside, 0.0).to(tl.float32)
    summed += tl.load(residual + offset, inside, 0.0).to(tl.float32)
    tl.store(residual + offset, summed, inside)
    normed = summed * tl.rsqrt(tl.sum(summed * summed, 1)[:, None] / HIDDEN + eps)
    tl.store(out + offset, normed * tl.load(weight + column, column < HIDDEN, 0.0), inside)


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
    (tokens, hidden), out = x.shape, torch.empty_like(x)
    columns = triton.next_power_of_2(hidden)
    rows = max(1, _ELEMENTS // columns)
    _add_norm[(triton.cdiv(tokens, rows),)](
        x, residual, weight, out, tokens, eps, hidden, rows, columns, num_warps=8
    )
    return out
