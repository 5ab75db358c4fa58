"""Chat messages going out, and the pieces of an answer coming back."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class ChatPiece:
    model: str
    text: str
    finish_reason: str | None
    gate_confidence: float | None = None
    index: int = 0  # of the answer, if `n` asked for several


class _Delta(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    index: int = 0
    delta: _Delta
    finish_reason: str | None = None


class Chunk(BaseModel):
    model: str
    choices: list[_Choice]
    gate_confidence: float | None = None

    def pieces(self) -> list[ChatPiece]:
        return [
            ChatPiece(
                self.model,
                own.delta.content or "",
                own.finish_reason,
                self.gate_confidence,
                own.index,
            )
            for own in self.choices
        ]


def user_message(text: str, pictures: Sequence[Path] = ()) -> dict[str, Any]:
    """In OpenAI's form. The pictures are read now."""
    return spelled_out({"role": "user", "content": [*pictures, text]})


def spelled_out(message: Mapping[str, Any]) -> dict[str, Any]:
    """Turns each string or picture's path in a list of parts into OpenAI's form."""
    if not isinstance(content := message.get("content"), list | tuple):
        return dict(message)
    return {**message, "content": [_part(part) for part in content]}


def _part(part: object) -> object:
    if isinstance(part, Path):
        url = f"data:image/*;base64,{base64.b64encode(part.read_bytes()).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "text", "text": part} if isinstance(part, str) else part
