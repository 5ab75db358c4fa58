"""The linear algebra that wordings and pictures share."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

TINY = 1e-12


def unit(rows: Array) -> Array:
    return rows / np.sqrt(np.square(rows).sum(-1, keepdims=True) + TINY)


def project(rows: Array, vector: Array) -> Array:
    """rows · vector. Unlike `@`, einsum wakes no BLAS thread, so the event loop may call it."""
    return np.einsum("rh,h->r", rows, vector)


def noisy_axes(deviations: Array, damping: float, most: int | None = None) -> Array:
    """The directions in which the rows vary, as A with I − AᵀA = λ(C + λI)⁻¹.

    C is the covariance of `deviations`, and λ is `damping` times its mean non-zero eigenvalue.
    So |x|² − |Ax|² is a squared Mahalanobis distance, at any scale and width of the features.
    """
    rows = deviations.astype(np.float64)
    energies, mixtures = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(energies > 1e-8 * energies[-1] + TINY)
    ridge = damping * energies[kept].sum() / max(len(kept), 1)
    kept = kept[::-1][:most]
    return ((mixtures[:, kept] / np.sqrt(energies[kept] + ridge)).T @ rows).astype(np.float32)


def discount(rows: Array, axes: Array) -> Array:
    """`rows` less what `noisy_axes` explain."""
    return rows - rows @ axes.T @ axes


def folds(count: int, most: int) -> list[NDArray[np.bool_]]:
    """Masks of the rows to leave out in turn."""
    return [np.arange(count) % most == fold for fold in range(min(count, most))]
