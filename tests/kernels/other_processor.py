"""Run as a script, with NUMBA_CPU_NAME and NUMBA_CPU_FEATURES naming another processor."""

import sys

import numba
import numpy as np

from same_kernels.cpu import tile
from same_kernels.cpu.fixed_point import narrow, pack
from same_kernels.cpu.products import multiply

if sys.argv[1] == "compile":
    vector = numba.float32[::1]
    arguments = numba.int16[:, ::1], vector, numba.int16[:, :, ::1], vector
    multiply.compile(signature := (*arguments, numba.none, numba.float32[:, ::1]))
    print(tile.PANEL, multiply.inspect_asm(signature))
else:
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(size, np.float32) for size in ((13, 75), (21, 75)))
    narrowed, out = np.empty((13, 76), np.int16), np.empty((13, 21), np.float32)
    scales = np.array(list(map(narrow, x, narrowed)), np.float32)
    multiply(narrowed, scales, *pack(weight, narrowed[0]), None, out)
    print(tile.PANEL, np.abs(out - x @ weight.T).max() / np.abs(out).max())
