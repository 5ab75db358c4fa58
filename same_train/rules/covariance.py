"""The running uncentred covariance of a layer's inputs, at low rank.

    Cᵗ = (αₜ₋₁ Cᵗ⁻¹ + nₜ Ĉᵗ) / αₜ,    αₜ = αₜ₋₁ + nₜ

Only C ≈ V Σ Vᵀ is kept: the fewest leading components that hold a share δ of the energy.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from same_train.methods import Form


@dataclass(frozen=True)
class Covariance:
    vectors: Tensor  # V: [inputs, components]
    values: Tensor  # Σ: [components], largest first
    trace: Tensor  # of the whole of C, dropped components included
    count: Tensor  # α

    @classmethod
    def empty(cls, inputs: int, device: torch.device) -> "Covariance":
        with device:
            return cls(torch.zeros(inputs, 0), torch.zeros(0), torch.zeros(()), torch.zeros(()))

    def damping(self, form: Form) -> Tensor | float:
        """μ: absolute in the paper, and otherwise a share of the mean eigenvalue."""
        return form.damping if form.published else form.damping * self.trace / len(self.vectors)

    def merged(self, x: Tensor, form: Form) -> "Covariance":
        """With the rows of `x` added. C = FFᵀ has the eigenvalues of the small matrix FᵀF."""
        count = self.count + len(x)
        older = self.vectors * (self.values * self.count).sqrt()
        factor = (torch.cat([older, x.T], 1) / count.sqrt()).double()
        values, mixes = (part.flip(-1) for part in torch.linalg.eigh(factor.T @ factor))
        before = values.cumsum(0) - values
        wanted = (before < form.energy * values.sum()) & (values > 1e-9 * values[0])
        kept = min(form.components, int(wanted.sum()))
        vectors = factor @ mixes[:, :kept] / values[:kept].sqrt()
        trace = (self.count * self.trace + x.square().sum()) / count
        return Covariance(vectors.float(), values[:kept].float(), trace, count)

    def rescale(self, update: Tensor, gains: Tensor) -> Tensor:
        """update · (V diag(gains) Vᵀ + I − VVᵀ), with no matrix of inputs × inputs."""
        return torch.addmm(update, update @ self.vectors * (gains - 1), self.vectors.T)
