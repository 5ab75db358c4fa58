"""LLaVA-1.5: CLIP, a two-layer projector, and Vicuna."""

from typing import Any

from torch import Tensor, nn

from same_train.models.family import Family
from same_train.models.options import Fit


class _Encoder(nn.Module):
    def __init__(self, model: Any, tokens: int) -> None:
        super().__init__()
        self.tower = model.model.vision_tower
        self.projector = model.model.multi_modal_projector
        self.layer, self.tokens = model.config.vision_feature_layer, tokens

    def forward(self, pixels: Tensor) -> Tensor:
        states = self.tower(pixels, output_hidden_states=True).hidden_states[self.layer]
        return self.projector(states[:, -self.tokens :])


class Llava(Family):
    model_type = "llava"

    @property
    def fit(self) -> Fit:
        return "pad" if getattr(self.processor.image_processor, "do_pad", False) else "crop"

    @property
    def picture_tokens(self) -> int:
        vision = self.config.vision_config
        keeps_class_token = self.config.vision_feature_select_strategy == "full"
        return (vision.image_size // vision.patch_size) ** 2 + keeps_class_token

    def picture_encoder(self, model: Any) -> nn.Module:
        return _Encoder(model, self.picture_tokens)
