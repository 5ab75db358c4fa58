"""Fits the very last projection's fresh experts after training, on a closed set of answers.

A short run brings what tells the answers apart to the last layer, and then reads it out badly: its
last few batches decide the close calls. Nothing follows that projection but the norm and the head,
so one pass over the examples is enough to fit it to all of them at once. A is the discriminants at
the *forks*, where answers that began alike go different ways. B minimises the loss.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from same_train.discriminants import constant, directions
from same_train.frozen import FrozenModel
from same_train.head_start import RECURS
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.route_weights import RouteWeights, Stack
from same_train.rules.expert_activation import routing_weights

_ROWS_A_PREFIX = 4  # away from a fork, where examples are nearly alike
_MOST_OTHER_ROWS = 1024
_DAMPING = 0.2
_PENALTY = 1.0  # on B's squares, with B in units of a typical hidden value
_MOST_ITERATIONS = 1000
# The spread of A's outputs. A later job that trains on changes a large A less.
_GAIN = 4.0


def reserve_readout(weights: RouteWeights, fresh: int) -> None:
    """With A at zero as well as B, neither gets a gradient."""
    weights[-1]["down"].shrink[-fresh:] = 0


def with_readout(
    passes: Passes, examples: Sequence[Prompt], weights: RouteWeights, fresh: int
) -> RouteWeights:
    """A copy of the loaded `weights`, with what `reserve_readout` left empty filled in."""
    examples, at_fork = _thinned(examples)
    tokens = torch.tensor([token for example in examples for token in example.answer_tokens])
    # Rare choices get no direction, but B must leave room for them.
    common = at_fork & (tokens[at_fork].bincount(minlength=int(tokens.max()) + 1)[tokens] >= RECURS)
    choices, labels = tokens[common].unique(return_inverse=True)
    if len(choices) < 2:
        return weights
    x, states = passes.last_states(examples)
    stack = Stack(*(part.cpu().clone() for part in weights[-1]["down"]))
    forks, others = x[common], x[~at_fork]
    bias = constant(forks, others, damping=_DAMPING)
    a = torch.cat([bias, directions(forks, labels, others, damping=_DAMPING)])[: fresh * stack.rank]
    # The reserved experts' routers were trained alike, so any one of them stands for all.
    share = routing_weights(x, stack.routers)[:, :, -1]
    usual = share.mean().clamp(min=1e-3)
    b = _best_b(passes.model, states, x @ a.T * share / usual, tokens)
    stack.deal(fresh, a * _GAIN, b / usual / _GAIN)
    return [*weights[:-1], weights[-1] | {"down": stack}]


def _thinned(examples: Sequence[Prompt]) -> tuple[list[Prompt], Tensor]:
    """Their answers cut down to every fork and a few other positions, and which are forks."""
    tree: dict[tuple[int, int], int] = {}  # from a prefix's number and a token to the next prefix

    def extended(prefix: int, token: int) -> int:
        return tree.setdefault((prefix, token), len(tree) + 1)

    paths = [list(accumulate(own.answer_tokens, extended, initial=0)) for own in examples]
    ways = Counter(prefix for prefix, _ in tree)
    stride = math.ceil(len(ways) / _MOST_OTHER_ROWS)
    each = max(1, min(_ROWS_A_PREFIX, _MOST_OTHER_ROWS // len(ways)))
    wanted = Counter(dict.fromkeys(list(ways)[::stride], each))
    thinned, at_fork = [], []
    for example, path in zip(examples, paths, strict=True):
        kept = []
        for position, prefix in zip(example.answers, path[:-1], strict=True):
            wanted[prefix] -= 1
            if ways[prefix] > 1 or wanted[prefix] >= 0:
                kept.append(position)
                at_fork.append(ways[prefix] > 1)
        if kept:
            pictures = {at: picture for at, picture in example.pictures.items() if at < kept[-1]}
            thinned.append(Prompt(example.tokens[: kept[-1] + 1], pictures, kept))
    return thinned, torch.tensor(at_fork)


def _best_b(model: FrozenModel, states: Tensor, low: Tensor, tokens: Tensor) -> Tensor:
    """Bᵀ for which `states + low Bᵀ` best predicts `tokens`, among themselves.

    The search runs to its end, in float64. Cut short, its result would depend on rounding.
    """
    choices, targets = tokens.unique(return_inverse=True)
    head, size = model.head_rows(choices).double(), states.square().mean().sqrt()
    states, low = states.double() / size, low.double()
    # B needs no direction that the head cannot see.
    basis = torch.linalg.qr(head.T).Q
    plain, squares = states @ head.T, states.square().sum(1, keepdim=True)
    seen, head = states @ basis, head @ basis
    b = low.new_zeros(low.shape[1], basis.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([b], max_iter=_MOST_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        # Multiplied out, so that every product is as thin as `low`.
        added = (low * (2 * (seen @ b.T) + low @ (b @ b.T))).sum(1, keepdim=True)
        logits = (plain + low @ (b @ head.T)) * ((squares + added) / states.shape[1]).rsqrt()
        total = functional.cross_entropy(logits, targets, reduction="sum")
        (total := total + _PENALTY * b.square().sum()).backward()
        return total

    optimizer.step(loss)
    return size * (b.detach() @ basis.T).float()
