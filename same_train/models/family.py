"""What differs between model families. Each is a vision tower in front of a Llama."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import nn

from same_train.models.options import Fit


class Family(ABC):
    """`model` and `processor` are transformers' own objects."""

    model_type: ClassVar[str]

    def __init__(self, config: Any, processor: Any, picture_size: int | None = None) -> None:
        self.config = config
        self.processor = processor
        self.picture_size: int = picture_size or config.vision_config.image_size
        if self.picture_size not in self.picture_sizes:
            sizes = ", ".join(map(str, self.picture_sizes))
            raise ValueError(f"Its pictures cannot have size {picture_size}, only {sizes}.")

    @property
    def picture_sizes(self) -> Sequence[int]:
        """The sides, in pixels, that the vision tower can read."""
        return [self.config.vision_config.image_size]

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
