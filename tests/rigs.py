"""The engine's parts and transformers' model, side by side on the same experts."""

import io

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from same_server.engine.bank import pack_route
from same_server.engine.sequence import PictureSpan, Sequence
from same_train.experts import AttachedRoute
from same_train.route_weights import GROUPS, zero_stack


def random_route(shape, seed, rank=8, most=8):
    """Far from zero, and with another number of experts in each layer."""
    generator = torch.Generator().manual_seed(seed)
    weights = []
    for layer in range(shape.layers):
        count = 1 + (most - 1 + 3 * layer + 5 * seed) % most
        stacks = {group: zero_stack(shape, group, count, rank) for group in GROUPS}
        for shrink, expand in stacks.values():
            shrink.normal_(std=shrink.shape[-1] ** -0.5, generator=generator)
            expand.normal_(std=0.5 * rank**-0.5, generator=generator)
        weights.append(stacks)
    return weights


def packed_route(base, seed):
    if seed is None:
        return None
    weights = random_route(base.shape, seed, base.foundation.rank)
    return pack_route(f"route {seed}", weights, base.backend)


def sequence_of(base, prompt, encode, route=None, new_tokens=1, deliver=None, chooser=None):
    size = base.renderer.picture_tokens
    spans = tuple(
        PictureSpan(start, start + size, picture.digest, encode(base.pixels(picture)))
        for start, picture in prompt.pictures.items()
    )
    length = len(prompt.tokens) + new_tokens
    return Sequence(list(prompt.tokens), length, deliver, chooser, route, spans)


@torch.no_grad()
def reference_logits(folder, base, tokens, pictures, seed):
    """Every position's logits from transformers in float32, with its own image processor."""
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    if seed is not None:
        AttachedRoute(model.get_decoder()).load(
            random_route(base.shape, seed, base.foundation.rank)
        )
    inputs = {}
    if pictures:
        images = [Image.open(io.BytesIO(picture.data)) for picture in pictures]
        processor = base.family.processor.image_processor
        inputs = {"pixel_values": processor(images, return_tensors="pt").pixel_values}
    return model(input_ids=torch.tensor([tokens]), **inputs).logits[0]
