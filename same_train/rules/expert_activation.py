"""Rule 3, adaptive expert activation, which picks the older experts that a task also trains.

    score = minmax(mean routing weight on this task) − minmax(mean of ω‖x‖² on earlier tasks)

In each layer, an expert that scores below τ is left out of the task's route: it is of little use
here and of much use elsewhere.
"""

import math

import torch
from torch import Tensor

THRESHOLD = 0.1  # τ


def routing_weights(x: Tensor, routers: Tensor) -> Tensor:
    """ω as [rows, P, experts], from `x` [rows, inputs] and `routers` [experts, P, inputs]."""
    return torch.einsum("ri,epi->rpe", x, routers).softmax(-1)


def utilisation(x: Tensor, routers: Tensor) -> Tensor:
    return routing_weights(x, routers).mean((0, 1))


def importance(x: Tensor, routers: Tensor) -> Tensor:
    """‖x‖² is relative to its mean, so that a layer's projections count alike."""
    energy = x.square().sum(1)
    return (routing_weights(x, routers) * (energy / energy.mean())[:, None, None]).mean((0, 1))


def entropy_of(weights: Tensor) -> float:
    """The mean over tokens of ω's entropy, as a share of the most that it can be."""
    return torch.special.entr(weights).sum(-1).mean().item() / math.log(max(2, weights.shape[-1]))


def activate(useful: Tensor, important: Tensor) -> list[int]:
    """The indices of the chosen experts, best first."""
    scores, order = (_minmax(useful) - _minmax(important)).sort(descending=True, stable=True)
    return order[scores >= THRESHOLD].tolist()


def _minmax(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)
