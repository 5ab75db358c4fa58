"""The metrics that a task may name, and what each gives an answer, from 0 to 1."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from statistics import fmean

from same_train.datasets.problems import BadData
from same_train.scores.captions import caption_scores
from same_train.scores.vqa import AGREEING_PEOPLE, vqa_accuracy

# Decimal, because boxes with two places often overlap by exactly a half.
Box = tuple[Decimal, ...]
Credit = Callable[[str, Sequence[str]], float]


@dataclass(frozen=True)
class Reference:
    """What a question is scored against."""

    # The main right answer.
    text: str
    # The rest of what people answered, repeats included.
    others: tuple[str, ...] = ()
    metric: str = "exact"

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.others)

    def check(self) -> None:
        """Refuses a reference against which no answer could score."""
        if self.metric in ("iou", "grounding") and not _box_in(self.text):
            raise BadData("the answer is not a box of four numbers", self.text)
        if self.metric == "json" and not _same_json(self.text, self.text):
            raise BadData("the answer is not JSON", self.text)
        if self.metric == "letter" and _chosen_letter(self.text) != self.text:
            raise BadData("the answer is not a capital letter", self.text)
        if self.metric == "vqa" and len(self.texts) <= AGREEING_PEOPLE:
            raise BadData("VQA accuracy needs four or more people's answers, under 'answers'")

    def is_missed_by(self, answer: str) -> bool:
        """Whether `answer` earns nothing. A caption is never plainly wrong."""
        return self.metric in _CREDITS and not _CREDITS[self.metric](answer.strip(), self.texts)


def score(metric: str, answers: Sequence[str], references: Sequence[Reference]) -> float:
    """From 0 to 100."""
    rights = [reference.texts for reference in references]
    if metric == "caption":
        # CIDEr-D passes 1, and can carry the mean past it for captions copied word for word.
        return 100 * min(fmean(caption_scores(answers, rights).values()), 1)
    pairs = zip(map(str.strip, answers), rights, strict=True)
    return 100 * fmean(_CREDITS[metric](answer, right) for answer, right in pairs)


def _same_json(answer: str, right: str) -> bool:
    try:
        return json.loads(answer) == json.loads(right)
    except (ValueError, RecursionError):
        return False


def _chosen_letter(answer: str) -> str | None:
    found = re.findall(r"\A([A-Z])(?:\Z|\. )", answer) or re.findall(
        r"The answer is ([A-Z]).", answer
    )
    return found[0] if len(found) == 1 else None


def _box_in(text: str) -> Box | None:
    numbers = re.findall(r"-?\d*\.?\d+", text)
    return tuple(map(Decimal, numbers)) if len(numbers) == 4 else None


def _iou(answer: str, right: str) -> Decimal:
    first, second = _box_in(answer), _box_in(right)
    if not first or not second:
        return Decimal(0)
    shared = _area((*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])))
    return shared and shared / (_area(first) + _area(second) - shared)


def _area(box: Box) -> Decimal:
    left, top, right, bottom = box
    return max(right - left, Decimal(0)) * max(bottom - top, Decimal(0))


def _similarity(answer: str, right: str) -> float:
    """1 less the edit distance over the longer one's length, whatever the letter case."""
    answer, right = answer.lower(), right.lower()
    row = list(range(len(right) + 1))
    for letter in answer:
        above, row = row, [row[0] + 1]
        for at, other in enumerate(right):
            row.append(min(above[at] + (letter != other), above[at + 1] + 1, row[at] + 1))
    return 1 - row[-1] / max(len(answer), len(right))


def _anls(answer: str, right: str) -> float:
    similarity = _similarity(answer, right)
    return similarity if similarity > 0.5 else 0


def _best(credit: Callable[[str, str], float]) -> Credit:
    return lambda answer, rights: max(credit(answer, right) for right in rights)


_CREDITS: dict[str, Credit] = {
    "exact": _best(lambda answer, right: answer == right),
    "caseless": _best(lambda answer, right: answer.lower() == right.lower()),
    "phrase": _best(lambda answer, right: answer.lower().rstrip(".") == right.lower().rstrip(".")),
    "letter": _best(lambda answer, right: _chosen_letter(answer) == right),
    "contains": _best(lambda answer, right: answer != "" and (answer in right or right in answer)),
    "json": _best(_same_json),
    "iou": _best(lambda answer, right: _iou(answer, right) >= 0.5),
    "grounding": _best(lambda answer, right: _iou(answer, right) > 0.5),
    "vqa": vqa_accuracy,
    "anls": _best(_anls),
    "anls_uncut": _best(_similarity),
}
METRICS = (*_CREDITS, "caption")
# Those whose one right answer may itself be a list.
STRUCTURED = ("json", "iou", "grounding")
