"""Bounds the answers that are being made or waiting to be."""

import math
import time
from collections import deque

from same_train.errors import Overloaded

_LONGEST_WAIT = 30  # seconds
_REMEMBERED = 64


class Places:
    def __init__(self, count: int) -> None:
        self._count, self._held = count, set[tuple[object, int]]()
        self._freed: deque[float] = deque(maxlen=_REMEMBERED)
        self._last_retry = 0.0

    def take(self, holder: object, answers: int) -> None:
        if self._held and len(self._held) + answers > self._count:
            raise Overloaded(self._book_retry())
        self._held.update((holder, index) for index in range(answers))

    def leave(self, holder: object, index: int) -> None:
        if (holder, index) in self._held:
            self._held.remove((holder, index))
            self._freed.append(time.monotonic())

    def _book_retry(self) -> int:
        """Spaces retries out to twice the rate at which places free up. Refusals cost time too."""
        now = time.monotonic()
        recent = [moment for moment in self._freed if now - moment < _LONGEST_WAIT]
        spacing = (now - recent[0]) / len(recent) / 2 if recent else 0.0
        self._last_retry = min(max(self._last_retry, now) + spacing, now + _LONGEST_WAIT)
        return min(max(1, math.ceil(self._last_retry - now)), _LONGEST_WAIT)
