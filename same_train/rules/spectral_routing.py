"""Rule 1, spectral-aware routing, which limits router drift.

    ΔW_G ← ΔW_G V∥ g(Σ) V∥ᵀ + ΔW_G (I − V∥V∥ᵀ)

V∥ and Σ are of Cᵗ, which includes the task being learned. In the paper g = 1 / σ̂, where σ̂ is a
sliding mean over neighbouring values of Σ. The tuned g is μ / (σ̂ + μ): the same shape, but free
of the activations' scale, and meeting the gain of 1 outside V∥ as σ̂ falls.
"""

from torch import Tensor
from torch.nn import functional

from same_train.methods import Form
from same_train.rules.covariance import Covariance

WINDOW = 3


def steer_router(update: Tensor, current: Covariance, form: Form) -> Tensor:
    """`update` is [experts, inputs]."""
    smooth = functional.avg_pool1d(
        current.values[None], WINDOW, 1, WINDOW // 2, count_include_pad=False
    )[0]
    damping = current.damping(form)
    return current.rescale(update, 1 / smooth if form.published else damping / (smooth + damping))
