"""Runs a task that same-serve exported, under transformers and peft."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForImageTextToText

from same_train.chat import Message, Picture
from same_train.datasets.limits import DEFAULT_MAX_PIXELS
from same_train.errors import check_format
from same_train.experts import AttachedRoute
from same_train.models.family import Family
from same_train.models.loading import fingerprint_of, load_family
from same_train.models.options import Fit
from same_train.models.pixels import PixelMaker
from same_train.render import Renderer
from same_train.route_weights import GROUPS, Stack

FORMAT = 1
DESCRIPTION_FILE, EXPERTS_FILE = "task.json", "experts.safetensors"

# Each has a role, and content: a string, or a list of strings and pictures (a Path, or bytes).
Messages = Sequence[Mapping[str, Any]]


def stack_names(layer: int, group: str) -> list[str]:
    return [f"{layer}.{group}.{part}" for part in Stack._fields]


class ExportedTask:
    """`model` is transformers' own, with the experts attached through peft."""

    def __init__(self, model: Any, family: Family, fit: Fit) -> None:
        self.model = model
        self.renderer = Renderer(family, family.config.text_config.max_position_embeddings)
        self._pixels = PixelMaker(family, fit, DEFAULT_MAX_PIXELS)
        self._picture_encoder = family.picture_encoder(model)

    @torch.no_grad()
    def inputs(self, messages: Messages) -> dict[str, Tensor]:
        """For `model` or its `generate`. The prompt and the pictures are as the server has them."""
        prompt = self.renderer.question([_message(message) for message in messages])
        tokens = torch.tensor([prompt.tokens], device=self.model.device)
        embeddings = self.model.get_input_embeddings()(tokens)
        for start, picture in prompt.pictures.items():
            pixels = torch.from_numpy(self._pixels(picture))[None].to(embeddings)
            features = self._picture_encoder(pixels)[0]
            embeddings[0, start : start + len(features)] = features
        return {"inputs_embeds": embeddings, "attention_mask": torch.ones_like(tokens)}

    def answer(self, messages: Messages, max_new_tokens: int = 256, **options: Any) -> str:
        """The likeliest answer, unless `options` tell transformers' `generate` otherwise."""
        end = self.renderer.end_token
        options = {"do_sample": False, "eos_token_id": end, "pad_token_id": end} | options
        inputs = self.inputs(messages)
        tokens = self.model.generate(**inputs, max_new_tokens=max_new_tokens, **options)[0]
        text = self.renderer.tokenizer.backend_tokenizer.decode(tokens.tolist())
        return text.removeprefix(" ")  # the one that follows "Assistant:"


def load(
    folder: Path | str,
    base: Path | str | None = None,
    device: str = "cpu",
    dtype: torch.dtype = torch.float32,
) -> ExportedTask:
    """`base` is the base model's folder or hub name, by default the one that the export names."""
    description = json.loads((Path(folder) / DESCRIPTION_FILE).read_text())
    check_format("The export", description["format"], FORMAT)
    foundation = description["foundation"]
    if base is None and "/" not in foundation["model"]:
        raise ValueError(f"The base model was a folder, {foundation['model']}. Pass it as `base`.")
    name, revision = (str(base), None) if base else (foundation["model"], foundation["revision"])

    model = AutoModelForImageTextToText.from_pretrained(
        name, revision=revision, use_safetensors=True
    )
    if fingerprint_of(model.requires_grad_(False)) != foundation["fingerprint"]:
        raise ValueError(
            f"The task was learned on {foundation['model']}, and {name} has other weights."
        )
    # Casting the whole model would also round its rotary frequencies.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(device, dtype)

    tensors, decoder = load_file(Path(folder) / EXPERTS_FILE), model.to(device).get_decoder()
    weights = [
        {group: Stack(*(tensors[n].float() for n in stack_names(layer, group))) for group in GROUPS}
        for layer in range(len(decoder.layers))
    ]
    AttachedRoute(decoder).load(weights)
    family = load_family(name, revision, foundation["pictures"]["size"])
    return ExportedTask(model.eval().requires_grad_(False), family, foundation["pictures"]["fit"])


def _message(message: Mapping[str, Any]) -> Message:
    role, content = message["role"], message["content"]
    if role not in ("system", "user", "assistant"):
        raise ValueError(f"A role is system, user or assistant, not {role!r}.")
    return Message(role, tuple(map(_part, [content] if isinstance(content, str) else content)))


def _part(part: object) -> str | Picture:
    if isinstance(part, str):
        return part
    if isinstance(part, Path | bytes):
        return Picture(part.read_bytes() if isinstance(part, Path) else part)
    raise TypeError(f"A part is a string, or a picture's Path or bytes, not {type(part).__name__}.")
