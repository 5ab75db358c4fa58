"""SmolVLM: SigLIP, a pixel shuffle, and SmolLM2. A picture is one tile."""

from typing import Any

from torch import Tensor, nn

from same_train.models.family import Family
from same_train.models.options import Fit


class _Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = model.model.vision_model
        self.connector = model.model.connector

    def forward(self, pixels: Tensor) -> Tensor:
        # A whole tile needs no mask. Building one would wait for the GPU, and so rule out a graph.
        embeddings = self.tower.embeddings
        patches = embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2).contiguous()
        states = self.tower.encoder(patches + embeddings.position_embedding.weight)
        return self.connector(self.tower.post_layernorm(states.last_hidden_state))


class SmolVlm(Family):
    model_type = "idefics3"

    @property
    def fit(self) -> Fit:
        return "stretch"

    @property
    def picture_tokens(self) -> int:
        vision = self.config.vision_config
        return (vision.image_size // vision.patch_size // self.config.scale_factor) ** 2

    def picture_frame(self) -> tuple[str, str]:
        fence = self.processor.fake_image_token
        return fence + self.processor.global_image_tag, fence

    def picture_encoder(self, model: Any) -> nn.Module:
        return _Encoder(model)
