"""A frozen weight matrix, packed for this processor."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from same_kernels.cpu.compiler import Array
from same_kernels.cpu.fixed_point import pack, unpack
from same_kernels.cpu.products import product


class Matrix:
    def __init__(self, weight: Tensor, like: Array) -> None:
        self.outputs, self.inputs = weight.shape
        self.packed = pack(weight.detach().float().contiguous().numpy(), like)

    @cached_property
    def transposed(self) -> "Matrix":
        """Only a backward pass needs it."""
        weight = torch.from_numpy(unpack(self.packed, self.outputs, self.inputs))
        return Matrix(weight.T, self.packed.panels.ravel())

    def __call__(self, x: Array, bias: Array | None = None) -> Array:
        """`x` is [rows, inputs]."""
        out = np.empty((len(x), self.outputs), np.float32)
        if len(out):
            addend = None if bias is None else np.broadcast_to(bias, out.shape)
            product(np.ascontiguousarray(x), *self.packed, addend, out, torch.get_num_threads())
        return out
