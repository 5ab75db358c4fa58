"""Which of a continued task's routes takes a request.

A request that is nearly the same as a correction goes to the route that learned it. Any other goes
to the route of the likeliest *cell*: one of a set of Gaussians with a shared covariance. There is a
cell for each answer that recurs, and one for the rest of each job's answers.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from same_train.gate.features import Features, Query, short_hash
from same_train.gate.geometry import TINY, Array, discount, noisy_axes, project, unit

Integers = NDArray[np.int64]

_FEWEST_IN_A_CELL = 4
_AXES = 192
_DAMPING = 1.0
# "Nearly the same" is this share of the usual distance from a request to its nearest neighbour.
# Saving a picture again as a JPEG moves it by 0.2 to 0.4 of that.
_NEAR = 0.45
_ROUNDING = 1e-3  # a distance that rounding alone can make
_FAR = 2.0  # no unit vector is near a point with this in every coordinate
_FEW_WORDINGS = 16
_TELLING = 3.0  # the F statistic above which the wording says something of the answer


class Sample(NamedTuple):
    query: Query
    answer: str
    features: Features


def point(features: Features) -> Array:
    """[2, hidden]: the text, then the picture or zeros."""
    picture = np.zeros_like(features.text) if features.picture is None else features.picture
    return unit(np.stack([features.text, picture]))


@dataclass(frozen=True)
class Branches:
    """Holds features and hashes, and no text."""

    cells: Integers  # [cells, 3]: a hash of the answer, how many requests, the route
    means: Array  # [cells, 2, hidden]
    spread: Array  # [axes, 2, hidden]: F, with FᵀF the scatter about those means
    scatter: Array  # [2]: its trace for each part, dropped axes included
    apart: Array  # [2]: that usual distance for each part, or 0 while it is unknown
    wordings: Integers  # hashes of the first few distinct texts
    pins: Integers  # [corrections, 3]: the request's key, a hash of the answer, the route
    pinned: Array  # [corrections, 2, hidden]
    taught: Integers  # the keys of the rows that the task has trained on

    @classmethod
    def empty(cls, hidden: int) -> Self:
        none, integers = np.zeros((0, 2, hidden), np.float32), np.zeros((0, 3), np.int64)
        zeros = np.zeros(2, np.float32)
        return cls(
            integers, none, none, zeros, zeros, integers[:, 0], integers, none, integers[:, 0]
        )

    @classmethod
    def load(cls, arrays: dict[str, Any]) -> Self:
        return cls(**arrays)

    def store(self) -> dict[str, Any]:
        return {own.name: np.ascontiguousarray(getattr(self, own.name)) for own in fields(self)}

    def route(self, query: Query, features: Features) -> int:
        if len(self.pins):
            if len(same := np.flatnonzero(self.pins[:, 0] == query.key)):
                return int(self.pins[same[-1], 2])
            offsets = self.pinned - point(features)
            reach = np.maximum(_NEAR * self.apart, _ROUNDING)
            distances = np.einsum("pkh,pkh->pk", offsets, offsets) / reach**2
            furthest = distances[:, self._parts].max(1)
            # Of two corrections that are as near, the later one stands.
            if furthest[nearest := len(furthest) - 1 - furthest[::-1].argmin()] <= 1:
                return int(self.pins[nearest, 2])
        return int(self.cells[self.cell(features), 2])

    def cell(self, features: Features) -> int:
        directions, offsets = self._discriminants
        return int((project(directions, point(features)[self._parts].ravel()) - offsets).argmax())

    def ready(self) -> Self:
        """Does the slow part of the first choice."""
        _ = self._discriminants
        return self

    def with_cells(self, samples: Sequence[Sample], route: int, job: str, new_only: bool) -> Self:
        """`route` takes the cells of these answers. `new_only` leaves known and rare ones alone."""
        counts, known = Counter(s.answer for s in samples), self.cells[:, 0].tolist()
        groups: dict[int, list[Array]] = {}
        for sample in samples:
            answer = short_hash(sample.answer)
            rare = counts[sample.answer] < _FEWEST_IN_A_CELL
            # A few rows of a known answer teach `route` too little to take it over.
            if not ((answer in known and (rare or new_only)) or (rare and new_only)):
                cell = short_hash(job) if rare else answer
                groups.setdefault(cell, []).append(point(sample.features))
        # A few stray answers beside a closed set make no cell.
        if len(groups) > 1 and len(groups.get(short_hash(job), ())) < _FEWEST_IN_A_CELL:
            groups.pop(short_hash(job), None)
        if not groups:
            return self
        cells = {a: (n, r, m) for (a, n, r), m in zip(self.cells.tolist(), self.means, strict=True)}
        deviations = []
        for answer, points in groups.items():
            own = np.stack(points)
            deviations.append(own - own.mean(0))
            count, _, mean = cells.get(answer, (0, 0, 0))
            total = count + len(own)
            cells[answer] = total, route, (count * mean + own.sum(0)) / total
        added = np.concatenate(deviations)
        texts = [*self.wordings.tolist(), *(short_hash(sample.query.text) for sample in samples)]
        return replace(
            self,
            cells=np.array([(answer, n, r) for answer, (n, r, _) in cells.items()], np.int64),
            means=np.stack([mean for *_, mean in cells.values()]),
            spread=_leading(np.concatenate([self.spread, added])),
            scatter=self.scatter + np.square(added).sum((0, 2)),
            apart=np.where(
                self.apart > 0, self.apart, _apart([point(s.features) for s in samples])
            ),
            wordings=np.array(list(dict.fromkeys(texts))[: _FEW_WORDINGS + 1], np.int64),
        )

    def with_pins(self, samples: Sequence[Sample], route: int, exact: bool) -> Self:
        """An `exact` pin takes only its very own request."""
        if not samples:
            return self
        added = [(sample.query.key, short_hash(sample.answer), route) for sample in samples]
        points = np.stack([point(sample.features) for sample in samples])
        # Features that cannot tell the task's requests apart cannot find a correction either.
        if exact or not self.apart.any():
            points = np.full_like(points, _FAR)
        pins, pinned = np.concatenate([self.pins, added]), np.concatenate([self.pinned, points])
        return replace(self, pins=pins, pinned=pinned)

    def with_taught(self, keys: Iterable[int]) -> Self:
        return replace(self, taught=np.union1d(self.taught, np.fromiter(keys, np.int64)))

    def without_pins(self, keys: Collection[int]) -> Self:
        kept = np.array([key not in keys for key in self.pins[:, 0].tolist()], bool)
        return replace(self, pins=self.pins[kept], pinned=self.pinned[kept])

    def all_to(self, route: int) -> Self:
        """Corrections stay with their own routes."""
        cells = self.cells.copy()
        cells[:, 2] = route
        return replace(self, cells=cells)

    def compacted(self) -> tuple[Self, list[int]]:
        """Numbers the routes that are still in use from 0, and returns their old numbers."""
        used = np.union1d(self.cells[:, 2], self.pins[:, 2])
        cells, pins = (
            np.column_stack([own[:, :2], np.searchsorted(used, own[:, 2])])
            for own in (self.cells, self.pins)
        )
        return replace(self, cells=cells, pins=pins), used.tolist()

    @cached_property
    def _parts(self) -> slice:
        """A few wordings that say nothing of the answer are left out, so any rewording will do."""
        counts, texts = self.cells[:, 1], self.means[:, 0]
        if len(self.wordings) > _FEW_WORDINGS or len(counts) < 2 or not self.scatter[1]:
            return slice(0, 2)
        between = counts @ np.square(texts - counts @ texts / counts.sum()).sum(1)
        within = (self.scatter[0] + _ROUNDING**2) / max(1, counts.sum() - len(counts))
        return slice(0 if between / (len(counts) - 1) > _TELLING * within else 1, 2)

    @cached_property
    def _discriminants(self) -> tuple[Array, Array]:
        means = self.means[:, self._parts].reshape(len(self.means), -1)
        spread = self.spread[:, self._parts].reshape(len(self.spread), -1)
        # About their centre, since float32 would lose the differences beside what they share.
        centred = means - means.mean(0)
        directions = discount(centred, noisy_axes(spread, _DAMPING))
        return directions, (directions * (means - centred / 2)).sum(1)


def _apart(points: Sequence[Array]) -> Array:
    usual = np.zeros(2, np.float32)
    for part, rows in enumerate(np.stack(points, 1).astype(np.float64)):
        lengths = np.square(rows).sum(1)
        distances = np.sqrt(np.abs(lengths[:, None] + lengths - 2 * rows @ rows.T))
        nearest = np.where(distances > _ROUNDING, distances, np.inf).min(1)
        usual[part] = np.nan_to_num(np.median(nearest), posinf=0)
    return usual


def _leading(rows: Array) -> Array:
    """At most _AXES rows with nearly the same scatter."""
    flat = rows.reshape(len(rows), -1)
    mixtures = np.linalg.eigh(flat @ flat.T + TINY)[1][:, ::-1][:, :_AXES]
    return (mixtures.T @ flat).reshape(-1, *rows.shape[1:])
