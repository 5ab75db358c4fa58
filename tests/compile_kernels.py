"""Fills the CPU kernels' cache, so that test processes do not each compile them at once."""

import torch

from same_kernels.cpu.backend import CpuBackend

for dtype in (torch.int16, torch.float32):
    backend = CpuBackend(dtype)
    backend.project(torch.ones(1, 2), backend.pack(torch.nn.Linear(2, 2)))
