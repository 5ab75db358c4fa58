"""Rule 2, curvature-aware scaling, which limits expert drift.

An update ΔW costs earlier tasks about tr(ΔW Cᵗ⁻¹ ΔWᵀ), so experts move by

    ΔW = −η ∇L · μ (Cᵗ⁻¹ + μI)⁻¹,    μ (C + μI)⁻¹ = V μ(Σ + μI)⁻¹ Vᵀ + (I − VVᵀ)

The factor μ, which Adam cancels, leaves directions that no earlier task used at their full rate.
The first task has no history and is not scaled. The published form scales A only.
"""

import torch
from torch import Tensor

from same_train.methods import Form
from same_train.rules.covariance import Covariance


def scale_a(gradient: Tensor, history: Covariance, form: Form) -> Tensor:
    """`gradient` is [experts · rank, inputs]."""
    damping = history.damping(form)
    return history.rescale(gradient, damping / (history.values + damping))


def scale_b(gradient: Tensor, a: Tensor, history: Covariance, form: Form) -> Tensor:
    """`gradient` is [outputs, experts · rank] and `a` is [experts, rank, inputs].

    Bᵢ reads Aᵢx, whose covariance is Aᵢ C Aᵢᵀ.
    """
    factor = a @ history.vectors * history.values.sqrt()
    covariances = factor @ factor.mT
    mean = covariances.diagonal(dim1=1, dim2=2).mean(1)
    damping = (form.damping * mean).clamp(min=1e-20)[:, None, None]
    identity = torch.eye(a.shape[1], device=a.device)
    inverses = torch.linalg.inv_ex(covariances / damping + identity).inverse
    return torch.einsum("oer,ers->oes", gradient.unflatten(1, a.shape[:2]), inverses).flatten(1)
