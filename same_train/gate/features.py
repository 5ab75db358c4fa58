"""What the gate looks at. The engine and the trainer each run the model; both pool it here."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from same_kernels.interface import Shape
from same_train.chat import Conversation, Message, Picture, pictures_in
from same_train.render import Renderer

PROBE_TOKENS = 128

Vector = NDArray[np.float32]

# A turn made of these words alone, such as "And this one?", asks nothing new.
_POINTING = re.compile(
    r"(?:\W*\b(?:and|now|ok|okay|also|again|please|same|next|another|other|second|here|the|for"
    r"|(?:what|how) about|this|that|these|one|image|picture|photo)\b)*\W*",
    re.IGNORECASE,
)
_LONGEST_POINTING = 60


@dataclass(frozen=True)
class Query:
    """The last user turn that asks something, the system prompt and the latest picture."""

    text: str
    system: str
    picture: Picture | None
    shown_before: bool = False  # the picture is from an earlier turn than the text
    conversation: Conversation = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, conversation: Conversation) -> "Query":
        turns = [message for message in conversation if message.role == "user"]
        shown = bool(turns and turns[-1].pictures)
        while len(turns) > 1 and _only_points(turns[-1]):
            turns.pop()
        system = "\n".join(message.text for message in conversation if message.role == "system")
        pictures = pictures_in(conversation)
        text, picture = turns[-1].text if turns else "", pictures[-1] if pictures else None
        return cls(text, system, picture, picture is not None and not shown, conversation)

    @cached_property
    def key(self) -> int:
        """The same only for the same whole conversation, letter case and spacing aside."""
        whole = [
            (turn.role, turn.text.casefold().split(), [own.digest for own in turn.pictures])
            for turn in self.conversation
        ]
        return short_hash(json.dumps(whole))


def short_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8], signed=True)


def exchanges(conversation: Conversation) -> list[tuple[Query, str]]:
    """Each request that an example teaches, with its answer."""
    return [
        (Query.of(conversation[:index]), message.text)
        for index, message in enumerate(conversation)
        if message.role == "assistant" and message.supervised
    ]


def fingerprint(conversation: Conversation) -> tuple[int, int]:
    """Hashes of an example's last request, and of its answer."""
    last = max(
        at for at, turn in enumerate(conversation) if turn.role == "assistant" and turn.supervised
    )
    return Query.of(conversation[:last]).key, short_hash(conversation[last].text)


def _only_points(turn: Message) -> bool:
    """Whether the turn shows a new picture and leaves the question before it standing."""
    short = len(turn.text) <= _LONGEST_POINTING
    return bool(turn.pictures and short and _POINTING.fullmatch(turn.text))


@dataclass(frozen=True)
class Features:
    text: Vector
    # None if there is no system prompt, or if no task was trained with one.
    system: Vector | None
    picture: Vector | None
    shown_before: bool = False


def probe_depth(shape: Shape) -> int:
    """How many of the base model's layers read a text for the gate.

    After one, each token still stands for its word, which tells rewordings apart from other
    requests better than the middle of the model does, and costs a request almost nothing.
    """
    return 1


def probe_tokens(renderer: Renderer, text: str) -> list[int]:
    """An instruction stands at the start or the end of a long text, so the middle is left out."""
    tokens, half = renderer.plain(text.strip()), PROBE_TOKENS // 2 - 1
    if len(tokens) > 2 * half:
        tokens = tokens[:half] + tokens[-half:]
    return [renderer.tokenizer.bos_token_id or 0, *(tokens or [renderer.end_token])]


def pool_text(states: Tensor) -> Vector:
    """`states` is [tokens, hidden], after `probe_depth` layers. The first is an attention sink."""
    tokens = states[1:].float()
    lengths = tokens.norm(dim=-1, keepdim=True)
    # Words that carry meaning have the longer states. The cap keeps any one from swamping the rest.
    weights = (lengths / lengths.median()).clamp(max=2).square()
    return ((functional.normalize(tokens, dim=-1) * weights).sum(0) / weights.sum()).cpu().numpy()


def pool_picture(features: Tensor) -> Vector:
    """`features` is [picture tokens, hidden], as the prompt gets them."""
    return features.float().mean(0).cpu().numpy()
