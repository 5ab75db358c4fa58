"""How far 16-bit fixed point, and bfloat16, move SmolVLM's logits from float32's."""

import torch

from example_rows import EXAMPLES, read_rows
from same_train.chat import Message, Picture
from same_train.frozen import FrozenModel
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions


@torch.no_grad()
def logits(dtype: str) -> torch.Tensor:
    """At every text position of two requests with a picture. Only int16 uses our kernels."""
    base, weights = load_model(ModelOptions(device="cpu"))
    if dtype == "int16":
        FrozenModel(base, weights)
    else:
        weights.module.to(getattr(torch, dtype))
    rows = []
    for row in read_rows(EXAMPLES / "grocery")[:2]:
        picture = Picture(row.picture)
        prompt = base.renderer.question([Message("user", (picture, row.question))])
        tokens, pixels = torch.tensor([prompt.tokens]), torch.from_numpy(base.pixels(picture))
        every = weights.module(input_ids=tokens, pixel_values=pixels[None, None]).logits
        rows.append(every[tokens != base.family.config.image_token_id].float())
    return torch.cat(rows)


if __name__ == "__main__":
    exact = logits("float32")
    for dtype in ("int16", "bfloat16"):
        errors = (logits(dtype) - exact).abs()
        print(f"{dtype:9} mean error {errors.mean():.4f}, largest {errors.max():.3f}")
