"""Puts the pictures that a row lists into the places that its turns mark."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from same_train.chat import Message, Picture, Role
from same_train.datasets.content import Part, Slot
from same_train.datasets.problems import BadData

_PLACEHOLDER = re.compile(r"(?:\r?\n)?<image>(?:[ \t]*\r?\n)?")
# In the middle of a sentence, `<image>` may well be what the sentence is about.
_STANDS_APART = re.compile(r"\A<image>|<image>\Z|^<image>\r?$", re.MULTILINE)


class Turn(NamedTuple):
    role: Role
    parts: list[Part]
    supervised: bool = True


def place_pictures(turns: list[Turn], pictures: list[Picture]) -> tuple[Message, ...]:
    questions = [turn.parts for turn in turns if turn.role == "user"]
    if pictures and not _slots(turns):
        for parts in questions:
            parts[:] = [piece for part in parts for piece in _split_at_placeholders(part)]
        if not _slots(turns):
            # Some exports list a picture that is also in a turn.
            pictures = [p for p in pictures if not any(p in parts for parts in questions)]
            questions[0][:0] = [Slot()] * len(pictures)
    if not pictures and (_slots(turns) or _lost_picture(questions)):
        raise BadData("the text has a place for a picture (<image>), but the row names none")
    if _slots(turns) != len(pictures):
        detail = f"{_slots(turns)} and {len(pictures)}"
        raise BadData("the numbers of <image> placeholders and of pictures differ", detail)
    waiting = iter(pictures)
    return tuple(
        Message(
            turn.role,
            tuple(next(waiting) if isinstance(part, Slot) else part for part in turn.parts),
            turn.supervised,
        )
        for turn in turns
    )


def _slots(turns: list[Turn]) -> int:
    return sum(isinstance(part, Slot) for turn in turns for part in turn.parts)


def _split_at_placeholders(part: Part) -> Iterator[Part]:
    if not isinstance(part, str):
        yield part
        return
    for index, text in enumerate(_PLACEHOLDER.split(part)):
        if index:
            yield Slot()
        if text.strip():
            yield text


def _lost_picture(questions: list[list[Part]]) -> bool:
    parts = [part for question in questions for part in question]
    return not any(isinstance(part, Picture) for part in parts) and any(
        isinstance(part, str) and _STANDS_APART.search(part) for part in parts
    )
