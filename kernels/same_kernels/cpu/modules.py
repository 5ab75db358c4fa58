"""Stand-ins that put transformers' frozen modules on the CPU kernels."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel
from transformers.activations import GELUTanh, QuickGELUActivation

from same_kernels.cpu import dense_attention
from same_kernels.cpu.compiler import Array
from same_kernels.cpu.elementwise import gelu
from same_kernels.cpu.matrix import Matrix

_TANH = 2 * math.sqrt(2 / math.pi)
_GELUS = {GELUTanh: (_TANH, _TANH * 0.044715), QuickGELUActivation: (1.702, 0.0)}


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Matrix, bias: Tensor | None) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix(x.detach().numpy(), None if bias is None else bias.numpy()))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return torch.from_numpy(context.matrix.transposed(gradients[0].numpy())), None, None


class PackedLinear(nn.Linear):
    """Still an `nn.Linear`, so that peft can wrap it, but its weight lives in `matrix`."""

    def __init__(self, linear: nn.Linear, like: Array) -> None:
        super().__init__(linear.in_features, linear.out_features, device="meta")
        self.matrix = Matrix(linear.weight, like)
        self.weight = nn.Parameter(torch.empty(0), requires_grad=False)
        self.bias = linear.bias

    def forward(self, input: Tensor) -> Tensor:
        flat = _FrozenProduct.apply(input.reshape(-1, self.in_features), self.matrix, self.bias)
        return flat.view(*input.shape[:-1], self.out_features)


class _Gelu(nn.Module):
    """In place, and with no gradient: it only ever follows a product in a vision tower."""

    def __init__(self, linear: float, cubic: float) -> None:
        super().__init__()
        self.terms = linear, cubic

    def forward(self, x: Tensor) -> Tensor:
        gelu(x.view(-1, x.shape[-1]).numpy(), *self.terms)
        return x


def _register_attention(like: Array) -> str:
    def attend(
        module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **_: Any
    ) -> tuple[Tensor, None]:
        queries, keys, values = (part.transpose(1, 2).contiguous().numpy() for part in (q, k, v))
        out = torch.empty(queries.shape)
        threads = torch.get_num_threads()
        dense_attention.attend(queries, keys, values, scaling, like, out.numpy(), threads)
        return out, None

    name = f"same_{like.dtype}"
    AttentionInterface.register(name, attend)
    return name


def accelerate(root: nn.Module, like: Array) -> None:
    for parent in list(root.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child, like))
            elif type(child) in _GELUS:
                setattr(parent, name, _Gelu(*_GELUS[type(child)]))
        if isinstance(parent, PreTrainedModel) and hasattr(parent.config, "patch_size"):
            parent.set_attn_implementation(_register_attention(like))
    root.float()
