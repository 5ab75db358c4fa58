"""SmolVLM: SigLIP, a pixel shuffle, and SmolLM2. A picture is one tile."""

from collections.abc import Sequence
from typing import Any

import torch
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
        grid, side = embeddings.patch_embedding(pixels), embeddings.num_patches_per_side
        # A smaller picture takes evenly spaced positions of the full grid.
        steps = torch.arange(grid.shape[-1], device=grid.device) * side // grid.shape[-1]
        positions = embeddings.position_embedding((side * steps[:, None] + steps).flatten())
        states = self.tower.encoder(grid.flatten(2).transpose(1, 2).contiguous() + positions)
        return self.connector(self.tower.post_layernorm(states.last_hidden_state))


class SmolVlm(Family):
    model_type = "idefics3"

    @property
    def fit(self) -> Fit:
        return "stretch"

    @property
    def picture_tokens(self) -> int:
        return (self.picture_size // self._token_side) ** 2

    @property
    def picture_sizes(self) -> Sequence[int]:
        return range(self._token_side, self.config.vision_config.image_size + 1, self._token_side)

    @property
    def _token_side(self) -> int:
        return self.config.vision_config.patch_size * self.config.scale_factor

    def picture_frame(self) -> tuple[str, str]:
        fence = self.processor.fake_image_token
        return fence + self.processor.global_image_tag, fence

    def picture_encoder(self, model: Any) -> nn.Module:
        return _Encoder(model)
