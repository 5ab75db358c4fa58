"""Adds the time left and the loss curve to a job's progress."""

import time
from collections.abc import Callable
from statistics import fmean

from same_client.schemas import Progress

_CURVE_POINTS = 200


class Tracker:
    def __init__(self, notify: Callable[[Progress], None]) -> None:
        self.curve: list[float] = []
        self._notify = notify
        self._run: list[float] = []  # the losses of the point in the making
        self._run_length = 1
        self._stage, self._since, self._first = "", 0.0, 0

    def __call__(self, progress: Progress) -> None:
        now, left = time.monotonic(), None
        if progress.stage != self._stage or progress.done < self._first:
            self._stage, self._since, self._first = progress.stage, now, progress.done
        elif done := progress.done - self._first:
            left = round((now - self._since) / done * (progress.total - progress.done), 1)
        if progress.loss is not None:
            self._record(progress.loss)
        self._notify(progress.model_copy(update={"seconds_left": left, "losses": [*self.curve]}))

    def _record(self, loss: float) -> None:
        self._run.append(loss)
        if len(self._run) == self._run_length:
            self.curve.append(round(fmean(self._run), 4))
            self._run.clear()
        if len(self.curve) == _CURVE_POINTS:
            pairs = zip(self.curve[::2], self.curve[1::2], strict=True)
            self.curve = [round(fmean(pair), 4) for pair in pairs]
            self._run_length *= 2
