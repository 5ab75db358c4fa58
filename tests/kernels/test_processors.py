"""The forms of the CPU's tile that this processor would not choose, and fixed point's limits."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from same_kernels.cpu.matrix import Matrix


def run(mode, name, features, cache):
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, Path(__file__).with_name("other_processor.py"), mode]
    return subprocess.check_output(command, env=os.environ | target, text=True).split(maxsplit=1)


def test_the_portable_tile(tmp_path):
    panel, error = run("run", "generic", "", tmp_path)
    assert panel == "8" and float(error) < 2e-4


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs LLVM's x86 target")
def test_the_avx512_tile_compiles_to_fused_dot_products(tmp_path):
    panel, assembly = run("compile", "znver4", "+avx512f,+avx512bw,+avx512vnni", tmp_path)
    assert panel == "64" and "vpdpwssd" in assembly and "%zmm" in assembly


@pytest.mark.parametrize("length", [2, 576, 11008])
def test_rows_that_point_the_same_way_do_not_overflow(length):
    spike = torch.zeros(length).index_fill(0, torch.tensor([0]), -1e4)
    rows = torch.stack([torch.ones(length), -torch.ones(length), spike, spike + 1, 0 * spike])
    product = torch.from_numpy(Matrix(rows, np.empty(0, np.int16))(rows.numpy()))
    lengths = rows.norm(dim=1)
    assert ((product - rows @ rows.T).abs() <= 2.5e-3 * lengths.outer(lengths)).all()
