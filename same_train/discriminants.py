"""Fisher's discriminants: the directions of an input that tell its labels apart.

    A ∝ (M − m) (S + λI)⁻¹,    M the mean input for each label, S the scatter about those means

Outputs should not move with what all inputs share, nor with rows that are to be `ignored`, so both
count as scatter too. `damping` is λ, as a share of the mean squared distance from a label's mean.
"""

import math

import torch
from torch import Tensor

_FOLDS = 4


def directions(x: Tensor, labels: Tensor, *ignored: Tensor, damping: float = 1) -> Tensor:
    """Strongest first. Over the rows of `x`, their outputs are uncorrelated, with variance 1."""
    discriminants = _discriminants(x, labels, *ignored, damping=damping)[0]
    _, sizes, mixes = torch.linalg.svd((x - x.mean(0)) @ discriminants.T, full_matrices=False)
    kept = min(len(discriminants) - 1, int((sizes > 1e-3 * sizes[0]).sum()))
    return mixes[:kept] @ discriminants / sizes[:kept, None] * math.sqrt(len(x))


def constant(x: Tensor, *ignored: Tensor, damping: float) -> Tensor:
    """[1, inputs], with an output of about 1 for every row. It stands in for an expert's bias."""
    centre = x.mean(0, keepdim=True)
    direction = _discounted(centre, x - centre, centre, *ignored, shared=0, damping=damping)
    return direction / (direction @ centre.T)


def scores(x: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
    """[rows, labels]: log-odds, up to a factor, under Gaussians that are fitted to `x`."""
    discriminants, means = _discriminants(x, labels)
    return rows @ discriminants.T - (discriminants * (means + x.mean(0))).sum(1) / 2


def accuracy(x: Tensor, labels: Tensor) -> float:
    """On rows that were left out of the fit."""
    right = 0
    for fold in range(_FOLDS):
        out = torch.arange(len(x)) % _FOLDS == fold
        right += int((scores(x[~out], labels[~out], x[out]).argmax(1) == labels[out]).sum())
    return right / len(x)


def _discriminants(
    x: Tensor, labels: Tensor, *ignored: Tensor, damping: float = 1
) -> tuple[Tensor, Tensor]:
    """One for each label, and the labels' means."""
    members = torch.nn.functional.one_hot(labels).T.to(x)
    means, centre = members @ x / members.sum(1, keepdim=True).clamp(min=1), x.mean(0, keepdim=True)
    rows, deviations = means - centre, x - means[labels]
    return _discounted(rows, deviations, centre, *ignored, shared=30, damping=damping), means


def _discounted(
    rows: Tensor,
    deviations: Tensor,
    centre: Tensor,
    *ignored: Tensor,
    shared: float,
    damping: float,
) -> Tensor:
    """rows · λ(S + λI)⁻¹, by Woodbury's identity. `shared` is the weight of `centre` in S."""
    ridge = damping * deviations.square().sum(1).mean() + 1e-6 * centre.square().sum() + 1e-12
    noise, rows = torch.cat([deviations, shared * centre, *ignored]).double(), rows.double()
    gram = noise @ noise.T + ridge * torch.eye(len(noise))
    return (rows - torch.linalg.solve(gram, noise @ rows.T).T @ noise).float()
