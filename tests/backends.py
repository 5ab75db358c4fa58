"""Every back end under test, with the largest error that its logits may have."""

from dataclasses import replace
from importlib.util import find_spec

import torch

from same_kernels.cpu.backend import CpuBackend

# With no GPU, Triton's interpreter runs the same kernels.
TRITON_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def triton_backend(dtype, recorder=None):
    from same_kernels.gpu.backend import GpuBackend

    if TRITON_DEVICE.type == "cpu":
        from triton.runtime.interpreter import interpreter_builder as builder

        # It spends a third of its time on overflow checks whose results it then ignores.
        builder.options = replace(builder.options, sanitize_overflow=False)
    return GpuBackend(TRITON_DEVICE, dtype, recorder)


# Errors are a share of the largest logit.
BACKENDS = {
    "cpu-float32": (lambda: CpuBackend(torch.float32), 2e-5),
    "cpu-int16": (lambda: CpuBackend(torch.int16), 2e-3),
}
if find_spec("triton"):
    BACKENDS["triton-float32"] = (lambda: triton_backend(torch.float32), 2e-5)
    BACKENDS["triton-float16"] = (lambda: triton_backend(torch.float16), 4e-3)
    if TRITON_DEVICE.type == "cuda":  # the interpreter's bfloat16 product is wrong
        BACKENDS["triton-bfloat16"] = (lambda: triton_backend(torch.bfloat16), 3.2e-2)
