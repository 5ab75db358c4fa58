"""Sends a request to the task that it fits best, or to the base model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from same_train.gate.features import Features, Query

Profile = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Choice:
    task: str | None
    confidence: float


class Gate:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = dict(profiles)
        self.reads_system = any("system" in profile for profile in profiles.values())

    def could_match(self, query: Query) -> bool:
        return any(
            query.picture or profile["pictureless"][0] for profile in self._profiles.values()
        )

    def choose(self, features: Features) -> Choice:
        misfits = {name: _misfit(profile, features) for name, profile in self._profiles.items()}
        best = min(misfits, key=misfits.__getitem__, default=None)
        if best is None:
            return Choice(None, 1.0)
        belief = 1 / (1 + misfits[best] ** 2)
        return Choice(best, belief) if belief >= 0.5 else Choice(None, 1 - belief)


def _misfit(profile: Profile, features: Features) -> float:
    if features.picture is None and not profile["pictureless"][0]:
        return np.inf
    return max(
        float(np.linalg.norm(profile[part] - seen, axis=1).min() / profile[f"{part}.reach"][0])
        for part, seen in vars(features).items()
        if part in profile and seen is not None
    )
