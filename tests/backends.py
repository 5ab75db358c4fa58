"""Every back end under test, with the largest error that its logits may have."""

import torch

from same_kernels.cpu.backend import CpuBackend

# Errors are a share of the largest logit.
BACKENDS = {
    "cpu-float32": (lambda: CpuBackend(torch.float32), 2e-5),
    "cpu-int16": (lambda: CpuBackend(torch.int16), 2e-3),
}
