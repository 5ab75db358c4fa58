"""The requests that one task takes, and the arrays that this is stored as."""

from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from same_train.gate.features import Features
from same_train.gate.scenery import Scenery
from same_train.gate.wording import Wording

Profile = dict[str, NDArray[Any]]

# Between tasks that both fit, the words say what is wanted; the picture settles a near tie.
_PICTURE_WEIGHT = 0.25
# What a task loses in rank if either it or the request has a system prompt or picture, not both.
_UNMATCHED = 0.25
# A turn with a picture is seldom meant for a task that never had one, so its text needs this fit.
_DESPITE_A_PICTURE = 0.3

_Part = TypeVar("_Part", Wording, Scenery)


@dataclass(frozen=True)
class Fits:
    """Each is 0 at the task's threshold, about 1 for its own requests, and negative outside."""

    text: float
    system: float
    picture: float
    unmatched: int

    @property
    def worst(self) -> float:
        return min(self.text, self.system, self.picture)

    @property
    def rank(self) -> float:
        words = _eased(self.text) + _eased(self.system)
        return words + _PICTURE_WEIGHT * _eased(self.picture) - _UNMATCHED * self.unmatched


@dataclass(frozen=True)
class Territory:
    text: Wording
    system: Wording | None
    picture: Scenery | None
    needs_system: bool
    needs_picture: bool

    def admits(self, has_system: bool, has_picture: bool) -> bool:
        return (has_system or not self.needs_system) and (has_picture or not self.needs_picture)

    def fits(self, features: Features) -> Fits | None:
        """None if the request lacks something that the task needs."""
        system, picture = features.system, features.picture
        if not self.admits(system is not None, picture is not None):
            return None
        text, seen = self.text.fit(features.text), 1.0
        if picture is not None and self.picture:
            seen = self.picture.fit(picture)
        elif picture is not None and not features.shown_before:
            seen = min(1.0, (text - _DESPITE_A_PICTURE) / (1 - _DESPITE_A_PICTURE))
        return Fits(
            text,
            self.system.fit(system) if self.system and system is not None else 1.0,
            seen,
            ((system is None) != (self.system is None))
            + ((picture is None) != (self.picture is None)),
        )

    def store(self) -> Profile:
        profile: Profile = {"needs": np.array([self.needs_system, self.needs_picture], np.uint8)}
        for name, part in ("text", self.text), ("system", self.system), ("picture", self.picture):
            for field, array in vars(part).items() if part else ():
                if array is not None:
                    profile[f"{name}.{field}"] = np.ascontiguousarray(array, np.float32)
        return profile

    @classmethod
    def load(cls, profile: Profile) -> Self:
        def part(kind: type[_Part], name: str) -> _Part:
            keys = {field.name: f"{name}.{field.name}" for field in fields(kind)}
            return kind(**{field: profile[key] for field, key in keys.items() if key in profile})

        return cls(
            part(Wording, "text"),
            part(Wording, "system") if "system.centre" in profile else None,
            part(Scenery, "picture") if "picture.centre" in profile else None,
            *map(bool, profile["needs"]),
        )


def _eased(fit: float) -> float:
    """To fit better than a task's own requests do says little more."""
    return min(fit, 1 + (fit - 1) / 10)
