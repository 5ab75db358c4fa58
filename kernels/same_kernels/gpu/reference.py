"""The equations that the kernels compute, plainly and in float64."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from same_kernels.interface import Shape


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    x = x.double()
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def attention(qkv: Tensor, rotations: Tensor, shape: Shape) -> Tensor:
    """`qkv` is one whole sequence, from its first position."""
    length, group = len(qkv), shape.heads // shape.kv_heads
    heads = qkv.double().view(length, -1, shape.head_size).transpose(0, 1)
    queries, keys, values = heads.split([shape.heads, shape.kv_heads, shape.kv_heads])
    cos, sin = rotations[:length].chunk(2, -1)

    def rotate(x: Tensor) -> Tensor:
        front, back = x.chunk(2, -1)
        return torch.cat([front * cos - back * sin, back * cos + front * sin], -1)

    scores = rotate(queries) @ rotate(keys).repeat_interleave(group, 0).mT / shape.head_size**0.5
    later = torch.ones(length, length, dtype=torch.bool, device=qkv.device).triu(1)
    mixed = scores.masked_fill(later, -torch.inf).softmax(-1) @ values.repeat_interleave(group, 0)
    return mixed.transpose(0, 1).flatten(1)


def routed_linear(x: Tensor, weight: Tensor, shrink: Tensor, expand: Tensor) -> Tensor:
    """W₀x + Σᵢ ωᵢ BᵢAᵢx, for one projection of what `Backend.pack_experts` takes."""
    out, shrink = x @ weight.double().T, shrink.double()
    shares = (x @ shrink[:, -1].T).softmax(-1)
    for share, a, b in zip(shares.T, shrink[:, :-1], expand.double(), strict=True):
        out += share[:, None] * (x @ a.T @ b)
    return out


def feed_forward(
    x: Tensor, weights: Sequence[Tensor], stacks: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """`weights` are gate, up and down. `stacks` are one route's, for gate and up, then down."""
    gate, up = (
        routed_linear(x.double(), weights[index], *(part[:, index] for part in stacks[0]))
        for index in range(2)
    )
    return routed_linear(functional.silu(gate) * up, weights[2], *(p[:, 0] for p in stacks[1]))
