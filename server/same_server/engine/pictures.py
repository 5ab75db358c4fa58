"""A picture's features, between the vision tower and the step that reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from same_train.gate.features import Vector, pool_picture


@dataclass(frozen=True)
class Encoded:
    # On the host, since a long queue's pictures would not fit on a GPU.
    features: Tensor
    pooled: Vector

    @classmethod
    def of(cls, features: Tensor) -> "Encoded":
        """Waits for the device, so call it off the engine's thread."""
        host = torch.empty_like(features, device="cpu", pin_memory=features.is_cuda)
        return cls(host.copy_(features), pool_picture(features))
