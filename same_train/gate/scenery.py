"""Which pictures look like a task's: a Gaussian, out to the distance of pictures left out of it."""

from dataclasses import dataclass

import numpy as np

from same_train.gate.features import Vector
from same_train.gate.geometry import Array, folds, noisy_axes, project, unit

_AXES = 32
_DAMPING = 0.5
_FOLDS = 16
# Standard deviations of the left-out distances, beyond their mean.
_REACH = 3.0
# The least spread assumed, as a share of the distance: a few pictures can agree by chance.
_LEAST_SPREAD = 0.12
_STRAY = 1.6  # times the median distance
_COVERED = 0.97  # of the task's own pictures, however far they lie
# One picture shows no variety at all. This is a distance between unit vectors.
_LONE_DISTANCE = 0.15


@dataclass(frozen=True)
class Scenery:
    centre: Vector
    axes: Array  # [axes, hidden]
    bounds: Array  # a typical distance, and the greatest accepted

    def fit(self, picture: Vector) -> float:
        """0 at the threshold, and 1 for a typical picture of the task."""
        return self.fit_at(_distance(unit(picture), self.centre, self.axes))

    def fit_at(self, distance: float) -> float:
        typical, reach = self.bounds
        return float((reach - distance) / (reach - typical))


def fit_scenery(pictures: Array) -> tuple[Scenery, list[float]]:
    """Also returns how well each of the distinct `pictures` fits when it is left out."""
    rows, count = unit(pictures), len(pictures)
    distances = np.full(count, _LONE_DISTANCE)
    for out in folds(count, _FOLDS) if count > 1 else ():
        gaussian = _gaussian(rows[~out])
        distances[out] = [_distance(row, *gaussian) for row in rows[out]]
    # A stray picture or two must not open the task to everything as far away as they are.
    usual = distances[distances <= _STRAY * np.median(distances)]
    # Rounding differs between the trainer and the engine, even for copies of one picture.
    typical = max(usual.mean(), _LONE_DISTANCE / 10)
    spread = max(usual.std(), _LEAST_SPREAD * typical)
    # The last factor is Student's allowance for a spread measured on few pictures.
    reach = typical + _REACH * spread * (1 + 4 / max(count, 4))
    reach = max(reach, 1.05 * np.quantile(usual, 0.998), np.quantile(distances, _COVERED))
    scenery = Scenery(*_gaussian(rows), np.array([typical, reach], np.float32))
    return scenery, [scenery.fit_at(distance) for distance in distances]


def _gaussian(rows: Array) -> tuple[Vector, Array]:
    centre = rows.mean(0)
    return centre, noisy_axes(rows - centre, _DAMPING, _AXES)


def _distance(row: Vector, centre: Vector, axes: Array) -> float:
    offset = row - centre
    return float(np.sqrt(max(np.square(offset).sum() - np.square(project(axes, offset)).sum(), 0)))
