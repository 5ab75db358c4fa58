"""Kernels take arrays and the engine passes tensors. A tensor here remembers its array.

A step has a thousand such conversions, each on caches that the weights have just flushed. Made
afresh, they take a sixth of a lone stream's time.
"""

import torch
from torch import Tensor

from same_kernels.cpu.compiler import Array


def array(tensor: Tensor) -> Array:
    known = tensor.__dict__
    if "array" not in known:
        known["array"] = tensor.numpy()
    return known["array"]


def tensor(array: Array) -> Tensor:
    made = torch.from_numpy(array)
    made.__dict__["array"] = array
    return made
