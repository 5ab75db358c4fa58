"""Fisher's discriminants: the directions of an input that tell its labels apart.

    A ∝ (M − m) (S + λI)⁻¹,    M the mean input for each label, S the scatter about those means

Outputs should not move with what all inputs share, nor with rows that are to be `ignored`, so both
count as scatter too.
"""

import math

import torch
from torch import Tensor

_DAMPING = 1.0  # λ, as a share of the mean squared distance from a label's mean
_FOLDS = 4


def directions(x: Tensor, labels: Tensor, *ignored: Tensor) -> Tensor:
    """Strongest first. Over the rows of `x`, their outputs are uncorrelated, with variance 1."""
    discriminants = _discriminants(x, labels, *ignored)[0]
    _, sizes, mixes = torch.linalg.svd((x - x.mean(0)) @ discriminants.T, full_matrices=False)
    kept = min(len(discriminants) - 1, int((sizes > 1e-3 * sizes[0]).sum()))
    return mixes[:kept] @ discriminants / sizes[:kept, None] * math.sqrt(len(x))


def constant(x: Tensor, *ignored: Tensor) -> Tensor:
    """[1, inputs], with an output of about 1 for every row. It stands in for an expert's bias."""
    centre = x.mean(0, keepdim=True)
    direction = _discounted(centre, x - centre, centre, *ignored, shared=0)
    return direction / (direction @ centre.T)


def accuracy(x: Tensor, labels: Tensor) -> float:
    """On rows that were left out of the fit."""
    right = 0
    for fold in range(_FOLDS):
        out = torch.arange(len(x)) % _FOLDS == fold
        discriminants, means = _discriminants(x[~out], labels[~out])
        offsets = (discriminants * (means + x[~out].mean(0))).sum(1) / 2
        right += int(((x[out] @ discriminants.T - offsets).argmax(1) == labels[out]).sum())
    return right / len(x)


def _discriminants(x: Tensor, labels: Tensor, *ignored: Tensor) -> tuple[Tensor, Tensor]:
    """One for each label, and the labels' means."""
    members = torch.nn.functional.one_hot(labels).T.to(x)
    means, centre = members @ x / members.sum(1, keepdim=True).clamp(min=1), x.mean(0, keepdim=True)
    return _discounted(means - centre, x - means[labels], centre, *ignored, shared=30), means


def _discounted(
    rows: Tensor, deviations: Tensor, centre: Tensor, *ignored: Tensor, shared: float
) -> Tensor:
    """rows · λ(S + λI)⁻¹, by Woodbury's identity. `shared` is the weight of `centre` in S."""
    damping = _DAMPING * deviations.square().sum(1).mean() + 1e-6 * centre.square().sum() + 1e-12
    noise, rows = torch.cat([deviations, shared * centre, *ignored]).double(), rows.double()
    gram = noise @ noise.T + damping * torch.eye(len(noise))
    return (rows - torch.linalg.solve(gram, noise @ rows.T).T @ noise).float()
