"""What differs between model families. Each is a vision tower in front of a Llama."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import nn

from same_train.models.options import Fit


class Family(ABC):
    """`model` and `processor` are transformers' own objects."""

    model_type: ClassVar[str]

    def __init__(self, config: Any, processor: Any) -> None:
        self.config = config
        self.processor = processor

    @property
    @abstractmethod
    def fit(self) -> Fit:
        """How the model's own processor makes a picture square."""

    @property
    @abstractmethod
    def picture_tokens(self) -> int:
        """How many positions of a prompt one picture's features fill."""

    def picture_frame(self) -> tuple[str, str]:
        """The markup before and after those positions."""
        return "", ""

    @abstractmethod
    def picture_encoder(self, model: Any) -> nn.Module:
        """Maps pixels [pictures, 3, size, size] to features [pictures, picture_tokens, hidden]."""
