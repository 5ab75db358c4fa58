"""How the engine shares one device with the trainer, and with the server's own chores."""

import ctypes
import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from same_kernels.cpu.compiler import use_threads

_GPU_PAUSE = 0.004  # seconds after each layer; stream priorities do not protect the engine


class Sharing:
    """Made by the server and passed to the trainer's process. Each sees what the other is doing.

    On a CPU, threads that outnumber the cores stall each other at every barrier. So while both
    have work, each takes half of the cores, and otherwise the one with work takes all.
    """

    def __init__(self, device: torch.device, threads: int) -> None:
        self._on_gpu, self._threads = device.type == "cuda", threads
        self._serving = multiprocessing.RawValue(ctypes.c_bool)
        self._training = multiprocessing.RawValue(ctypes.c_bool)
        self._chores: list[int] = []  # the threads that do them

    @contextmanager
    def chore(self) -> Iterator[None]:
        """For long work on one of the server's other threads, to which the engine leaves a core."""
        self._chores.append(own := threading.get_ident())
        try:
            yield
        finally:
            self._chores.remove(own)

    def set_training(self, training: bool) -> None:
        self._training.value = training

    def pace_engine(self, busy: bool) -> None:
        self._serving.value = busy
        others = self._threads // 2 * self._training.value + len(set(self._chores))
        self._take(max(1, self._threads - others))

    def pace_trainer(self) -> None:
        if not self._on_gpu:
            self._take(max(1, self._threads // 2) if self._serving.value else self._threads)
        elif self._serving.value:
            torch.cuda.synchronize()
            time.sleep(_GPU_PAUSE)

    def _take(self, threads: int) -> None:
        if not self._on_gpu:
            use_threads(threads)
