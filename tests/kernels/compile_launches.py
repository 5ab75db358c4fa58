"""Compiles what the GPU back end would launch, with no GPU, and prints a line of JSON for each.

A process either interprets Triton or compiles it, so the tests run this as a script.
"""

import json
import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from same_kernels.gpu.backend import GpuBackend
from same_kernels.interface import PAGE, ROUTE_WIDTH, Batch, Experts, Shape

LLAVA = Shape(32, 4096, 11008, 32, 32, 128, 32064, 4096, 1e-5)
SMOLVLM = Shape(30, 576, 1536, 9, 3, 64, 49280, 8192, 1e-5)
H100_PROCESSORS = 132
CASES = {
    "llava": (LLAVA, 8, torch.bfloat16),
    "llava, rank 4": (LLAVA, 4, torch.bfloat16),
    "llava, rank 64": (LLAVA, 64, torch.bfloat16),
    "llava, float32": (LLAVA, 8, torch.float32),
    "smolvlm, float16": (SMOLVLM, 8, torch.float16),
}


class WithoutProducts(GpuBackend):
    """A matrix is just its number of outputs."""

    def project(self, x, matrix):
        return x.new_empty(len(x), matrix)


def launch_a_layer(shape, rank, dtype, lengths):
    backend = WithoutProducts(torch.device("cpu"), dtype)
    backend.processors = H100_PROCESSORS
    counts = torch.zeros(2, dtype=torch.int32)
    experts = [Experts(rank, counts, (torch.empty(ROUTE_WIDTH, dtype=dtype),) * 2)] * 2
    cache, rotations = backend.new_cache(shape, 1)[0], torch.empty(PAGE, shape.head_size)

    def layer(x, plan):
        x = backend.add_norm(x, x, x[0], shape.norm_eps)
        qkv = backend.project(x, (shape.heads + 2 * shape.kv_heads) * shape.head_size)
        backend.attend(qkv, rotations, cache, shape, plan)
        return backend.feed_forward(x, x, (2 * shape.ffn, shape.hidden), experts, plan)

    positions = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
    ones = np.ones(len(lengths), np.int32)
    batch = Batch(positions, np.cumsum([0, *lengths], dtype=np.int32), ones[:, None], ones)
    backend.run(layer, torch.empty(len(positions), shape.hidden, dtype=dtype), batch)


def main(architecture, cases):
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    launch, compiled = triton.JITFunction.run, []

    def compile_only(kernel, *arguments, **options):
        compiled.append(launch(kernel, *arguments, **options | {"warmup": True}))

    triton.JITFunction.run = compile_only
    for case in cases:
        for lengths in [1], [1] * 128, [9, 3], [2] * 16:
            launch_a_layer(*CASES[case], lengths)
        for kernel in {id(kernel): kernel for kernel in compiled}.values():
            report = {
                "case": case,
                "kernel": kernel.name,
                "shared": kernel.metadata.shared,
                "tensor_cores": "mma" in kernel.asm["ptx"],
            }
            print(json.dumps(report))
        compiled.clear()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
