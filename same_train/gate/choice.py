"""Sends a request to the task that it fits best, or to the base model."""

import math
from collections.abc import Iterable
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

    def __init__(self, profiles: Iterable[tuple[str, Profile]]) -> None:
        """A task that was continued may have several profiles."""
        self._territories = [(name, Territory.load(profile)) for name, profile in profiles]
        self.reads_system = any(own.system for _, own in self._territories)

    def could_match(self, query: Query) -> bool:
        present = bool(query.system), query.picture is not None
        return any(own.admits(*present) for _, own in self._territories)

    def choose(self, features: Features) -> Choice:
        every = [(name, fits) for name, own in self._territories if (fits := own.fits(features))]
        # Each task's best comes last, and stays.
        judged = dict(sorted(every, key=lambda pair: (pair[1].worst >= 0, pair[1].rank)))
        takers = [name for name, fits in judged.items() if fits.worst >= 0]
        if not takers:
            nearest = max((fits.worst for fits in judged.values()), default=-math.inf)
            return Choice(None, _confidence(-nearest))
        best, *others = sorted(takers, key=lambda name: -judged[name].rank)
        leads = [judged[best].rank - judged[other].rank for other in others]
        return Choice(best, _confidence(min([judged[best].worst, *leads])))


def _confidence(margin: float) -> float:
    return 1 / (1 + math.exp(-_SHARPNESS * max(0.0, margin)))
