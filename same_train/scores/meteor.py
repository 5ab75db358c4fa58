"""METEOR 1.5's formula and English weights, over words that are equal or share a stem.

The original also matches WordNet's synonyms and a table of paraphrases, so it scores higher.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_RECALL_WEIGHT = 0.85
_FRAGMENTATION_POWER = 0.2
_GREATEST_PENALTY = 0.6
_CONTENT_WORD_WEIGHT = 0.75
_STEM_CREDIT = 0.6
_COMMONEST = """
    a an the this that some all other no not one two first new people
    i you he she it we they his her its their who which what there 's
    is are was were be been has have had will would can could
    of in on at to for with by from into over up out about after as and or but if so than when
"""
_FUNCTION_WORDS = frozenset(_COMMONEST.split())


class _Tally(NamedTuple):
    answer_weight: float
    answer_credit: float
    reference_weight: float
    reference_credit: float
    matches: float
    # Runs of matches that are adjacent in both sentences.
    chunks: float

    def score(self) -> float:
        if not self.matches:
            return 0
        precision = self.answer_credit / self.answer_weight
        recall = self.reference_credit / self.reference_weight
        mean = 1 / (_RECALL_WEIGHT / recall + (1 - _RECALL_WEIGHT) / precision)
        return mean * (1 - _GREATEST_PENALTY * (self.chunks / self.matches) ** _FRAGMENTATION_POWER)


def meteor(captions: Iterable[tuple[Sequence[str], Sequence[Sequence[str]]]]) -> float:
    """Of answers with their references. Each answer's best tally is summed, then scored once."""
    best = [
        max((_tally(_split(answer), _split(theirs)) for theirs in references), key=_Tally.score)
        for answer, references in captions
    ]
    return _Tally(*map(sum, zip(*best, strict=True))).score()


def _split(words: Sequence[str]) -> list[str]:
    return [part for word in words for part in word.split("-")]


def _tally(answer: list[str], reference: list[str]) -> _Tally:
    runs = list(_matching_runs(answer, reference))
    pairs = [pair for run in runs for pair in run]
    credits = [(given, right, 1 if given == right else _STEM_CREDIT) for given, right in pairs]
    in_one_piece = len(runs) == 1 and len(pairs) == len(answer) == len(reference)
    return _Tally(
        answer_weight=sum(map(_weight, answer)),
        answer_credit=sum(_weight(given) * credit for given, _, credit in credits),
        reference_weight=sum(map(_weight, reference)),
        reference_credit=sum(_weight(right) * credit for _, right, credit in credits),
        matches=len(pairs),
        chunks=0 if in_one_piece else len(runs),
    )


def _matching_runs(answer: list[str], reference: list[str]) -> Iterator[list[tuple[str, str]]]:
    """The longest first, which keeps them few."""
    given, right = list(map(_stem, answer)), list(map(_stem, reference))
    while True:
        start, other, size = SequenceMatcher(None, given, right, False).find_longest_match()
        if not size:
            return
        yield [(answer[start + step], reference[other + step]) for step in range(size)]
        # Two marks that match nothing, since a word is matched only once.
        given[start : start + size] = ["<"] * size
        right[other : other + size] = [">"] * size


def _weight(word: str) -> float:
    return 1 - _CONTENT_WORD_WEIGHT if word in _FUNCTION_WORDS else _CONTENT_WORD_WEIGHT


def _stem(word: str) -> str:
    """Enough for `ride`, `rides` and `riding`, or `run` and `running`, to meet."""
    stem = re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word)
    return re.sub(r"(?<=\w\w)([^\Waeiou])\1$", r"\1", stem)
