"""Tells training how close each example came to the other answers.

A label says only which answer is right, and a few hundred of them leave the close calls to chance.
A Gaussian classifier makes better use of so few, and its odds pass that on to the language model.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from same_train.discriminants import scores
from same_train.render import Prompt

_SURE = 0.96  # the share of a middling example's own answer


def with_soft_targets(examples: Sequence[Prompt], x: Tensor, labels: Tensor) -> list[Prompt]:
    """`x` is what the classifier sees of each. An example that it doubts keeps its label."""
    answers = {int(label): own.answer_tokens for label, own in zip(labels, examples, strict=True)}
    table = scores(x, labels, x).double()
    for sharpness in torch.logspace(0, 3, 200) / table.std():
        odds = (sharpness * table).softmax(1)
        if odds.max(1).values.median() >= _SURE:
            break
    return [
        _softened(own, [(answers[other], share) for other, share in enumerate(row.tolist())])
        if row[label] > 0.5
        else own
        for own, row, label in zip(examples, odds, labels, strict=True)
    ]


def _softened(example: Prompt, rivals: list[tuple[tuple[int, ...], float]]) -> Prompt:
    """Each token's target is shared among the answers that have been the same so far."""
    soft = {}
    for index, position in enumerate(example.answers):
        # The classifier has not seen what later turns ask.
        if position != example.answers[0] + index:
            break
        shares: dict[int, float] = defaultdict(float)
        rivals = [(tokens, share) for tokens, share in rivals if index < len(tokens)]
        for tokens, share in rivals:
            shares[tokens[index]] += share
        if len(shares) > 1:
            soft[position] = {token: own / sum(shares.values()) for token, own in shares.items()}
        rivals = [rival for rival in rivals if rival[0][index] == example.tokens[position]]
    return replace(example, soft=soft)
