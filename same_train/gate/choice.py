"""Sends a request to the task that it fits best, or to the base model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from same_train.gate.features import Features, Query
from same_train.gate.territory import Profile, Territory

__all__ = ["Choice", "Gate", "Profile"]

# A typical request of a task, with a fit of 1, gets a confidence of 0.993.
_SHARPNESS = 5.0


@dataclass(frozen=True)
class Choice:
    """`task` is None for the base model. `confidence` is a margin in 0.5 to 1, not a frequency."""

    task: str | None
    confidence: float


class Gate:
    """Each task judges a request alone, so that loading one never moves another's threshold."""

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._tasks = {name: Territory.load(profile) for name, profile in profiles.items()}
        self.reads_system = any(task.system for task in self._tasks.values())

    def could_match(self, query: Query) -> bool:
        present = bool(query.system), query.picture is not None
        return any(task.admits(*present) for task in self._tasks.values())

    def choose(self, features: Features) -> Choice:
        judged = {name: fits for name, task in self._tasks.items() if (fits := task.fits(features))}
        takers = [name for name, fits in judged.items() if fits.worst >= 0]
        if not takers:
            nearest = max((fits.worst for fits in judged.values()), default=-math.inf)
            return Choice(None, _confidence(-nearest))
        best, *others = sorted(takers, key=lambda name: -judged[name].rank)
        leads = [judged[best].rank - judged[other].rank for other in others]
        return Choice(best, _confidence(min([judged[best].worst, *leads])))


def _confidence(margin: float) -> float:
    return 1 / (1 + math.exp(-_SHARPNESS * max(0.0, margin)))
