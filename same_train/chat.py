"""A conversation, as requests and datasets both become one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class Picture:
    """The bytes of a picture file, not yet decoded."""

    data: bytes = field(repr=False)
    # Where in a request it came, for an error to name.
    place: str = field(default="", compare=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[str | Picture, ...]
    # False keeps an assistant turn out of the training loss.
    supervised: bool = True

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]


Conversation = Sequence[Message]


def pictures_in(conversation: Conversation) -> list[Picture]:
    return [picture for message in conversation for picture in message.pictures]
