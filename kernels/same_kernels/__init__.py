"""Tensor operations behind one interface: Triton on a GPU, Numba on a CPU."""

from typing import Any

import torch

from same_kernels.interface import Backend


def open_backend(device: str, dtype: str) -> Backend[Any, Any]:
    """`device` is "cpu" or "cuda". A `dtype` of "auto" is the device's fastest at 16 bits."""
    dtypes = {"cpu": ("int16", "float32"), "cuda": ("bfloat16", "float16", "float32")}[device]
    if dtype not in ("auto", *dtypes):
        raise ValueError(f"The {device} back end runs in {' or '.join(dtypes)}, not in {dtype}.")
    chosen = getattr(torch, dtypes[0] if dtype == "auto" else dtype)
    if device == "cpu":
        from same_kernels.cpu.backend import CpuBackend

        return CpuBackend(chosen)
    if not torch.cuda.is_available():
        raise ValueError("A GPU was asked for, but PyTorch finds none. Pass --device cpu to go on.")
    from same_kernels.gpu.backend import GpuBackend

    return GpuBackend(torch.device("cuda"), chosen)
