"""The least time that this machine could take, from SmolVLM-256M's bytes and operations."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
import torch

from same_kernels.cpu.matrix import Matrix

LAYERS, HEAD, TOWER = 106.2e6, 28.3e6, 85.5e6  # weights that a token or a patch meets
PATCHES = 1024
PICTURE_OPERATIONS = PATCHES * (2 * TOWER + 12 * 4 * PATCHES * 768)
_STREAMS = 4


@numba.njit(parallel=True)
def _read(words: np.ndarray) -> int:
    total = 0
    for thread in numba.prange(len(words)):
        a, b, c, d = words[thread, 0], words[thread, 1], words[thread, 2], words[thread, 3]
        own = 0
        for i in range(len(a)):
            own ^= a[i] ^ b[i] ^ c[i] ^ d[i]
        total += own
    return total


def _quickest(work: Callable[[], object], tries: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(tries))


@dataclass(frozen=True)
class Floor:
    bytes_a_second: float
    operations_a_second: float

    @classmethod
    def measure(cls) -> "Floor":
        """The best of several tries: a plain read of 512 MB, and a product that stays in cache."""
        threads = numba.get_num_threads()
        words = np.ones((threads, _STREAMS, 2**26 // threads // _STREAMS), np.int64)
        matrix = Matrix(torch.ones(256 * threads, 1024), np.empty(0, np.int16))
        x = np.ones((768, 1024), np.float32)
        operations = 2 * x.size * matrix.outputs
        return cls(
            words.nbytes / _quickest(lambda: _read(words), 20),
            operations / _quickest(lambda: matrix(x), 200),
        )

    def seconds(self, weights: float, operations: float) -> float:
        return max(2 * weights / self.bytes_a_second, operations / self.operations_a_second)

    def request_seconds(self, prompt: float, new: int, at_once: int, pictures: int = 0) -> float:
        """One request's share, when `at_once` run together. Experts and attention count as free."""
        prefill = (2 * LAYERS * prompt + pictures * PICTURE_OPERATIONS) / self.operations_a_second
        step = self.seconds(LAYERS + HEAD, 2 * (LAYERS + HEAD) * at_once)
        return prefill + new * step / at_once

    def __str__(self) -> str:
        reads, operations = self.bytes_a_second / 1e9, self.operations_a_second / 1e9
        return f"This machine reads {reads:.0f} GB/s, and does {operations:.0f} G operations/s."
