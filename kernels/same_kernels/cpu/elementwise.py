"""Norms and activations."""

import numpy as np
from numba import prange

from same_kernels.cpu.compiler import Array, leaf, parallel, serial
from same_kernels.cpu.rows import LOG2_E, energy, times_sigmoid


@serial
def add_norm(x: Array, residual: Array, weight: Array, eps: float, out: Array) -> None:
    for row in range(len(x)):
        for i in range(len(weight)):
            residual[row, i] += x[row, i]
        scale = np.float32(1 / np.sqrt(energy(residual[row]) / len(weight) + eps))
        for i in range(len(weight)):
            out[row, i] = residual[row, i] * scale * weight[i]


@leaf
def _swiglu_row(frozen: Array, routed: Array, out: Array) -> None:
    frozen_up, routed_up = frozen[len(out) :], routed[len(out) :]
    for i in range(len(out)):
        gate = frozen[i] + routed[i]
        out[i] = times_sigmoid(gate, gate * np.float32(-LOG2_E)) * (frozen_up[i] + routed_up[i])


@parallel
def swiglu(frozen: Array, routed: Array, out: Array) -> None:
    """silu(gate) · up, where [gate, up] = frozen + routed."""
    if len(out) == 1:
        _swiglu_row(frozen[0], routed[0], out[0])
    else:
        for row in prange(len(out)):
            _swiglu_row(frozen[row], routed[row], out[row])


@leaf
def _gelu_row(x: Array, linear: np.float32, cubic: np.float32) -> None:
    for i in range(len(x)):
        x[i] = times_sigmoid(x[i], x[i] * (linear + cubic * x[i] * x[i]))


@parallel
def gelu(x: Array, linear: float, cubic: float) -> None:
    """x · sigmoid(linear·x + cubic·x³) in place, which is both the tanh and the quick GELU."""
    for row in prange(len(x)):
        _gelu_row(x[row], np.float32(-LOG2_E * linear), np.float32(-LOG2_E * cubic))
