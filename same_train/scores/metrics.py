"""What each metric gives a set of answers, from 0 to 1."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

Box = tuple[float, ...]


@dataclass(frozen=True)
class Reference:
    """What a question is scored against."""

    # The main right answer.
    text: str


Metric = Callable[[Sequence[str], Sequence[Reference]], float]


def exact(answer: str, reference: Reference) -> float:
    return answer.strip() == reference.text


def same_json(answer: str, reference: Reference) -> float:
    try:
        return json.loads(answer) == json.loads(reference.text)
    except (ValueError, RecursionError):
        return 0


def box_in(text: str) -> Box | None:
    numbers = re.findall(r"-?\d*\.?\d+", text)
    return tuple(map(float, numbers)) if len(numbers) == 4 else None


def iou(answer: str, reference: Reference) -> float:
    given, right = box_in(answer), box_in(reference.text)
    if not given or not right:
        return 0
    shared = _area((*map(max, given[:2], right[:2]), *map(min, given[2:], right[2:])))
    return shared > 0 and shared / (_area(given) + _area(right) - shared) >= 0.5


def _area(box: Box) -> float:
    left, top, right, bottom = box
    return max(right - left, 0) * max(bottom - top, 0)


def _mean_of(credit: Callable[[str, Reference], float]) -> Metric:
    return lambda answers, references: fmean(
        credit(answer, reference) for answer, reference in zip(answers, references, strict=True)
    )


METRICS: dict[str, Metric] = {
    "exact": _mean_of(exact),
    "json": _mean_of(same_json),
    "iou": _mean_of(iou),
}
