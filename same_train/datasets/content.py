"""Turns the value of one cell or turn into text and pictures."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from same_train.chat import Picture
from same_train.datasets.columns import by_column, filled, is_blank
from same_train.datasets.problems import BadData
from same_train.errors import InvalidPicture
from same_train.pictures import bytes_from_base64

_PICTURE_TYPES = ("image", "image_url", "input_image")
_TEXT_TYPES = ("text", "input_text", "output_text")
_PICTURE_KEYS = ("bytes", "imageurl", "image", "url", "path")
# How JPEG, PNG, WebP, GIF, BMP and TIFF files begin in base64.
_BASE64_OPENINGS = ("/9j/", "iVBORw0", "UklGR", "R0lGOD", "Qk", "SUkq", "TU0A")

LoadPicture = Callable[[str], Picture]


@dataclass(frozen=True)
class Slot:
    """The place of the row's next picture."""


Part = str | Picture | Slot


def text_of(value: Any) -> str:
    """Numbers, boxes and objects are learned as JSON spells them."""
    if is_blank(value):
        return ""
    try:
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, bool | list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
        return str(value).encode().decode()
    except UnicodeError:
        raise BadData("the text holds a broken Unicode character") from None


def parts_of(content: Any, load: LoadPicture) -> list[Part]:
    items = content if isinstance(content, list) else [content]
    if any(map(_is_part, items)):
        parts = [_part(item, load) for item in items]
    else:
        parts = [text_of(content)]
    return [part for part in parts if part != ""]


def picture_of(value: Any, load: LoadPicture) -> Picture | None:
    while isinstance(value, dict):
        fields = by_column(value)
        if fields and fields.keys().isdisjoint(_PICTURE_KEYS):
            raise BadData("a picture needs a path, a url or bytes", ", ".join(value))
        value = filled(fields, _PICTURE_KEYS)
    if is_blank(value):
        return None
    if isinstance(value, bytes):
        return Picture(value)
    if not isinstance(value, str):
        raise BadData("a picture must be a path or a data: URL", repr(value))
    reference = text_of(value).strip()
    if reference[:5].lower() == "data:":
        return _from_base64(reference.partition(",")[2])
    if reference.startswith(_BASE64_OPENINGS) and len(reference) > 64 and "." not in reference:
        return _from_base64(reference)
    if reference.lower().startswith(("http://", "https://")):
        raise BadData("pictures are not downloaded; put the file in the dataset", reference)
    return load(reference.removeprefix("file://"))


def _from_base64(text: str) -> Picture:
    try:
        return Picture(bytes_from_base64(text))
    except InvalidPicture as error:
        raise BadData(str(error)) from None


def _is_part(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    fields = {name: value for name, value in by_column(item).items() if value is not None}
    if fields.get("type") in (*_TEXT_TYPES, *_PICTURE_TYPES):
        return True
    # An answer may be an object too, so it takes more than a `type` to make a part.
    return "type" in fields and str(fields["type"]).replace("_", "") in fields


def _part(item: Any, load: LoadPicture) -> Part:
    if not isinstance(item, dict):
        return text_of(item)
    fields = by_column(item)
    kind = filled(fields, ("type",))
    source = filled(fields, _PICTURE_KEYS)
    if kind in _PICTURE_TYPES or (kind is None and source is not None):
        return picture_of(source, load) or Slot()
    if kind in _TEXT_TYPES or kind is None:
        return text_of(fields.get("text"))
    raise BadData("only text and pictures can be learned, not this type of part", text_of(kind))
