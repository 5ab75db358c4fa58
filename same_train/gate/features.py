"""What the gate looks at. The engine and the trainer each run the model; both pool it here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from same_kernels.interface import Shape
from same_train.chat import Conversation, Picture, pictures_in
from same_train.render import Renderer

PROBE_TOKENS = 128

Vector = NDArray[np.float32]


@dataclass(frozen=True)
class Query:
    """The last user turn, the system prompt and the latest picture."""

    text: str
    system: str
    picture: Picture | None

    @classmethod
    def of(cls, conversation: Conversation) -> "Query":
        asked = [message.text for message in conversation if message.role == "user"]
        system = "\n".join(message.text for message in conversation if message.role == "system")
        pictures = pictures_in(conversation)
        return cls(asked[-1] if asked else "", system, pictures[-1] if pictures else None)


@dataclass(frozen=True)
class Features:
    text: Vector
    # None if there is no system prompt, or if no task was trained with one.
    system: Vector | None
    picture: Vector | None


def probe_depth(shape: Shape) -> int:
    """How many of the base model's layers read a text for the gate."""
    return max(1, shape.layers // 2)


def probe_tokens(renderer: Renderer, text: str) -> list[int]:
    """An instruction stands at the start or the end of a long text, so the middle is left out."""
    tokens, half = renderer.plain(text.strip()), PROBE_TOKENS // 2 - 1
    if len(tokens) > 2 * half:
        tokens = tokens[:half] + tokens[-half:]
    return [renderer.tokenizer.bos_token_id or 0, *tokens, renderer.end_token]


def pool_text(states: Tensor) -> Vector:
    """`states` is [tokens, hidden], after `probe_depth` layers. The first is an attention sink."""
    return functional.normalize(states[1:].float(), dim=-1).mean(0).cpu().numpy()


def pool_picture(features: Tensor) -> Vector:
    """`features` is [picture tokens, hidden], as the prompt gets them."""
    return features.float().mean(0).cpu().numpy()
