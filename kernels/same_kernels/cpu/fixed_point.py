"""16-bit fixed point: the format of weights, and of a product's inputs.

Each row is scaled to a Euclidean length of just under 2^15.5. By the Cauchy-Schwarz inequality
no dot product of two such rows overflows 32 bits, however long they are. Integer products run at
twice float32's rate on any x86 with AVX2, and round less than bfloat16 does. Every function here
also takes float32 in place of int16, and then only copies.
"""

from typing import NamedTuple

import numpy as np

from same_kernels.cpu.compiler import Array, leaf, serial
from same_kernels.cpu.rows import energy, nearest, peak_energy
from same_kernels.cpu.tile import PANEL

_LENGTH = np.float32(46000)  # leaves room for rounding in rows of up to 400,000 values
_LARGEST = np.float32(32767)
_SMALLEST = np.float32(1e-22)  # below it, squares underflow


class Packed(NamedTuple):
    """A matrix cut into panels of PANEL outputs, each laid out in the order that it is read."""

    panels: Array  # [panels, steps, PANEL values or pairs]
    scales: Array  # [panels * PANEL]


@leaf
def even(length: int) -> int:
    return length + length % 2


@leaf
def narrow(row: Array, out: Array) -> np.float32:
    """Writes `row` into `out`, which may be one longer, and returns the scale that restores it."""
    out[len(out) - 1] = 0
    if out.itemsize == 4:
        for i in range(len(row)):
            out[i] = row[i]
        return np.float32(1)
    scale = max(np.sqrt(energy(row)) / _LENGTH, np.sqrt(peak_energy(row)) / _LARGEST, _SMALLEST)
    inverse = np.float32(1) / scale
    for i in range(len(row)):
        out[i] = nearest(row[i] * inverse)
    return scale


@serial
def pack(weight: Array, like: Array) -> Packed:
    """Packs float32 `weight` [outputs, inputs], which may be strided, in the dtype of `like`."""
    outputs, inputs = weight.shape
    count, group = -(-outputs // PANEL), 4 // like.itemsize
    row, narrowed = np.empty(inputs, np.float32), np.empty(even(inputs), like.dtype)
    panels = np.zeros((count, len(narrowed) // group, PANEL * group), like.dtype)
    scales = np.zeros(count * PANEL, np.float32)
    words, panel_words = narrowed.view(np.int32), panels.view(np.int32)
    for output in range(outputs):
        for i in range(inputs):
            row[i] = weight[output, i]
        scales[output] = narrow(row, narrowed)
        panel, column = divmod(output, PANEL)
        for step in range(len(words)):
            panel_words[panel, step, column] = words[step]
    return Packed(panels, scales)


def unpack(matrix: Packed, outputs: int, inputs: int) -> Array:
    count, steps, _ = matrix.panels.shape
    rows = matrix.panels.reshape(count, steps, PANEL, -1).transpose(0, 2, 1, 3)
    return (rows.reshape(count * PANEL, -1) * matrix.scales[:, None])[:outputs, :inputs]
