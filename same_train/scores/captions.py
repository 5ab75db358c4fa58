"""UCIT's caption score: the mean of BLEU-1 to BLEU-4, METEOR, ROUGE-L and CIDEr-D."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from same_train.scores.meteor import meteor

Words = tuple[str, ...]

_ORDERS = (1, 2, 3, 4)
_ROUGE_RECALL_WEIGHT = 1.2**2
_CIDER_LENGTH_DEVIATION = 6
_CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b|(?<=\bcan)(not)\b")
_WORD = re.compile(
    r"n't|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|(?:[a-z]\.){2,}|\w+(?:[-/'&]\w+)*|[()&$%#/*+=@]"
)


class Caption(NamedTuple):
    answer: Words
    references: list[Words]


def caption_scores(answers: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Each is from 0 to 1, but for CIDEr-D, which can reach 10."""
    captions = [
        Caption(words_of(answer), list(map(words_of, theirs)))
        for answer, theirs in zip(answers, references, strict=True)
    ]
    return {
        **{f"BLEU-{order}": _bleu(captions, order) for order in _ORDERS},
        "METEOR": meteor(captions),
        "ROUGE-L": fmean(map(_rouge, captions)),
        "CIDEr-D": _cider(captions),
    }


def words_of(text: str) -> Words:
    """As the Penn Treebank splits them, in lower case and without punctuation."""
    return tuple(_WORD.findall(_CLITIC.sub(r" \g<0>", text.lower().replace("’", "'"))))


def _grams(words: Words, order: int) -> Counter[Words]:
    return Counter(words[start : start + order] for start in range(len(words) - order + 1))


def _bleu(captions: Sequence[Caption], longest: int) -> float:
    precisions = [_precision(captions, order) for order in range(1, longest + 1)]
    if not all(precisions):
        return 0
    length = sum(len(caption.answer) for caption in captions)
    expected = sum(
        min((abs(len(theirs) - len(answer)), len(theirs)) for theirs in references)[1]
        for answer, references in captions
    )
    return geometric_mean(precisions) * min(math.exp(1 - expected / length), 1)


def _precision(captions: Sequence[Caption], order: int) -> float:
    matched = total = 0
    for answer, references in captions:
        given, allowed = _grams(answer, order), Counter[Words]()
        for theirs in references:
            allowed |= _grams(theirs, order)
        matched += (given & allowed).total()
        total += given.total()
    return matched / max(total, 1)


def _rouge(caption: Caption) -> float:
    shared = [(_common_length(caption.answer, words), len(words)) for words in caption.references]
    if not any(count for count, _ in shared):
        return 0
    precision = max(count for count, _ in shared) / len(caption.answer)
    recall = max(count / length for count, length in shared if count)
    weight = _ROUGE_RECALL_WEIGHT
    return (1 + weight) * precision * recall / (recall + weight * precision)


def _common_length(first: Words, second: Words) -> int:
    """Of the longest common subsequence."""
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for at, other in enumerate(second):
            row.append(above[at] + 1 if word == other else max(above[at + 1], row[at]))
    return row[-1]


def _cider(captions: Sequence[Caption]) -> float:
    return 10 * fmean(_cider_of_order(captions, order) for order in _ORDERS)


def _cider_of_order(captions: Sequence[Caption], order: int) -> float:
    pictures_with = Counter(
        gram
        for caption in captions
        for gram in {gram for theirs in caption.references for gram in _grams(theirs, order)}
    )

    def weights(words: Words) -> dict[Words, float]:
        return {
            gram: count * math.log(len(captions) / max(pictures_with[gram], 1))
            for gram, count in _grams(words, order).items()
        }

    def likeness(answer: Words, reference: Words) -> float:
        given, right = weights(answer), weights(reference)
        overlap = sum(min(given.get(gram, 0), weight) * weight for gram, weight in right.items())
        if not overlap:
            return 0
        cosine = overlap / (math.hypot(*given.values()) * math.hypot(*right.values()))
        gap = (len(answer) - len(reference)) / _CIDER_LENGTH_DEVIATION
        return cosine * math.exp(-(gap**2) / 2)

    return fmean(
        fmean(likeness(answer, theirs) for theirs in references) for answer, references in captions
    )
