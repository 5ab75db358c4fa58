"""Which texts ask what a task's texts ask: linear discriminants under a learned metric."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from same_train.gate.examples import (
    bare,
    dressed,
    matters,
    reworded_groups,
    under_other_work,
    unrelated_requests,
)
from same_train.gate.features import Vector
from same_train.gate.geometry import Array, discount, folds, noisy_axes, project, unit

ReadTexts = Callable[[Sequence[str]], Array]
# A direction and an offset.
_Rule = tuple[Vector, float]

_REWORDING_DAMPING = 0.5
# How much a direction avoids the variety of the task's own texts, and the other shipped requests.
_OWN_WEIGHT, _OTHERS_WEIGHT = 20.0, 60.0
# The share of the shipped unrelated requests that stays below a threshold.
_TURNED_AWAY = 0.97
# A threshold lies between these scores, where an average request has 0 and the task's own 1.
_LOWEST, _HIGHEST = 0.15, 0.8
# A few wordings of one request average out their own words, so a new wording scores higher too.
_SEVERAL, _LOWEST_OF_SEVERAL = 3, 0.2
# Beside the whole text, how much its matter counts: that stays when the instruction is reworded.
_MATTER_WEIGHT, _FEWEST_MATTERS = 0.5, 16
# Other work on that matter is refused from this score on, where the shipped requests for it have 1.
_VETO, _VETO_MATTERS, _HARMLESS_WEIGHT = 0.55, 48, 200.0
_SAME_WORK = 0.3  # the cosine between two instructions
_FEWEST_TO_LEAVE_OUT = 8
_MOST_RULES = 10


@dataclass(frozen=True)
class Wording:
    centre: Vector
    directions: Array  # [directions, hidden]
    offsets: Array  # [directions]
    # [vetoes, hidden + 1]: directions with their offsets. A text that one accepts is refused.
    vetoes: Array | None = None

    def fit(self, text: Vector) -> float:
        """0 at the threshold, and 1 for a middling text of the task, however varied they are."""
        row = unit(text - self.centre)
        fit = float((project(self.directions, row) - self.offsets).max())
        if self.vetoes is None:
            return fit
        veto = float((project(self.vetoes[:, :-1], row) - self.vetoes[:, -1]).max())
        return min(fit, -veto) if veto > 0 else fit


class WordingFitter:
    """Learns from the shipped groups what rewording changes, and so what to disregard."""

    def __init__(self, read_texts: ReadTexts) -> None:
        self._read_texts = read_texts
        groups = reworded_groups()
        shipped = read_texts([text for group in groups for text in group] + unrelated_requests())
        self._centre = shipped.mean(0)
        ends = np.cumsum([len(group) for group in groups])
        *self._groups, self._unrelated = np.split(unit(shipped - self._centre), ends)
        deviations = np.concatenate([group - group.mean(0) for group in self._groups])
        self._means = np.stack([group.mean(0) for group in self._groups])
        self._noise = noisy_axes(deviations, _REWORDING_DAMPING)

    def fit(self, texts: Sequence[str], alone: bool = False) -> tuple[Wording, dict[str, Vector]]:
        """Also returns each text's features. `alone` if no picture will confirm a request."""
        counts = Counter(texts).most_common()
        distinct = [text for text, _ in counts]
        shortened = [bare(text) for text in distinct]
        matter = matters(distinct)
        everything = list(dict.fromkeys([*distinct, *shortened, *dressed(shortened), *matter]))
        features = dict(zip(everything, self._read_texts(everything), strict=True))

        def rows(chosen: Sequence[str]) -> Array:
            return unit(np.stack([features[text] for text in chosen]) - self._centre)

        own, short = rows(distinct), rows(shortened)
        variants = np.concatenate([own, short, rows(dressed(shortened))])
        seen_once = np.array([count == 1 for _, count in counts])
        direction, lowest, vetoes = self._direction(variants), _LOWEST, []
        if len(matter) >= _FEWEST_MATTERS:
            direction = direction + _MATTER_WEIGHT * self._direction(rows(matter))
            direction /= direction @ variants.mean(0)
            vetoes = self._vetoes(own, matter[:_VETO_MATTERS]) if alone else []
        elif len(set(shortened)) >= _SEVERAL:
            lowest = _LOWEST_OF_SEVERAL
        rules = [self._rewording_rule(own, direction, lowest)]
        if seen_once.sum() >= _FEWEST_TO_LEAVE_OUT:
            rules.append(self._novelty_rule(own, seen_once))
        if (group := self._same_request(short)) is not None:
            rules.append(self._rewording_rule(group, self._direction(group), _LOWEST))
        # A text that is unlike the task's others gets a narrow rule to itself, commonest first.
        for row in own:
            fits = [row @ direction - offset for direction, offset in rules]
            if max(fits) < 0.1 and len(rules) < _MOST_RULES:
                rules.append(_scaled(self._direction(row[None]), _HIGHEST, 1.0))
        directions, offsets = zip(*rules, strict=True)
        refused = np.array([[*own, offset] for own, offset in vetoes], "f") if vetoes else None
        wording = Wording(self._centre, np.stack(directions), np.array(offsets, "f"), refused)
        return wording, features

    def _vetoes(self, own: Array, matter: Sequence[str]) -> list[_Rule]:
        """One for each shipped thing to do with `matter` that is not what the task does."""
        plain, mannered, *works = (
            unit(self._read_texts(texts) - self._centre)
            for texts in (matter, dressed(matter), *under_other_work(matter))
        )
        # What is left of a request without its matter is its instruction.
        means = np.stack([rows.mean(0) for rows in (*works, own)])
        *theirs, ours = discount(means, unit(plain.mean(0, keepdims=True)))
        other = [row for row in theirs if unit(row) @ unit(ours) < _SAME_WORK]
        if not other:
            return []
        harmless = np.concatenate([own, plain, mannered])
        noise = harmless * (_HARMLESS_WEIGHT / len(harmless)) ** 0.5
        directions = self._directions(np.stack(other), noise)
        thresholds = np.maximum(_VETO, 1.1 * (harmless @ directions.T).max(0))
        return [
            _scaled(row, at, at + _VETO) for row, at in zip(directions, thresholds, strict=True)
        ]

    def _direction(self, rows: Array) -> Vector:
        mean = rows.mean(0, keepdims=True)
        return self._directions(mean, (rows - mean) * (_OWN_WEIGHT / len(rows)) ** 0.5)[0]

    def _directions(self, means: Array, own: Array) -> Array:
        """Fisher's (C_rewording + C_own + C_others + λI)⁻¹ mean, scaled so that each mean has 1."""
        others = self._means * (_OTHERS_WEIGHT / len(self._means)) ** 0.5
        deviations = np.concatenate([own, others])
        plain, spread = discount(means, self._noise), discount(deviations, self._noise)
        # Woodbury's identity keeps the system as small as the number of rows.
        weights = np.linalg.solve(np.eye(len(spread)) + deviations @ spread.T, spread @ means.T)
        directions = plain - weights.T.astype(np.float32) @ spread
        return directions / (directions * means).sum(1, keepdims=True)

    def _rewording_rule(self, own: Array, direction: Vector, lowest: float) -> _Rule:
        """Takes all that it can while it still turns the shipped unrelated requests away."""
        weak, middle = map(float, np.quantile(own @ direction, [0.1, 0.5]))
        unrelated = float(np.quantile(self._unrelated @ direction, _TURNED_AWAY))
        threshold = min(max(unrelated, lowest), _HIGHEST * weak)
        return _scaled(direction, threshold, middle)

    def _novelty_rule(self, own: Array, seen_once: NDArray[np.bool_]) -> _Rule:
        """Takes the task's texts to come, however varied. Those seen once stand in for them."""
        scores = np.empty(len(own))
        for out in folds(len(own), 4):
            scores[out] = own[out] @ self._direction(own[~out])
        low, weak, middle = map(float, np.quantile(scores[seen_once], [0.02, 0.1, 0.5]))
        threshold = min(low - (middle - low) / 2, _HIGHEST * weak)
        return _scaled(self._direction(own), threshold, middle)

    def _same_request(self, own: Array) -> Array | None:
        """The shipped group that is nearer to `own` than different groups come to each other."""
        means = np.vstack([self._means, own.mean(0)])
        products = discount(means, self._noise) @ means.T
        lengths = np.sqrt(products.diagonal())
        cosines = products / np.outer(lengths, lengths) - 2 * np.eye(len(means))
        apart = np.quantile(cosines[:-1, :-1].max(1), 0.9)
        return self._groups[cosines[-1].argmax()] if cosines[-1].max() > apart else None


def _scaled(direction: Vector, threshold: float, middle: float) -> _Rule:
    span = max(middle - threshold, 1e-3)
    return direction / span, threshold / span
