"""Streams the rows of JSON and JSON Lines files."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from same_train.datasets.columns import KNOWN, by_column, split_named
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData
from same_train.nesting import nests_past

_CHUNK = 2**16
_CONTENT = re.compile(r"\S")
# Not strict: a tab or a line break typed inside a string can only mean itself.
_DECODER = json.JSONDecoder(strict=False)


def json_rows(text: IO[str], limits: DatasetLimits) -> Iterator[tuple[int, Any]]:
    """Rows of an array, or of objects that follow one another, counted from 1."""
    values = _Values(text, limits)
    number = 0
    try:
        for value in values:
            for row in _unwrapped(value):
                number += 1
                yield number, row
    except BadData as error:
        yield number + 1, error


def json_lines_rows(text: IO[str], limits: DatasetLimits) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(bounded_lines(text, limits), start=1):
        # Files that were joined end to end keep a byte-order mark each.
        if line := line.lstrip("\ufeff").strip():
            try:
                yield number, parse_json(line.removesuffix(","), limits)
            except BadData as error:
                yield number, error


def bounded_lines(text: IO[str], limits: DatasetLimits) -> Iterator[str]:
    while line := text.readline(limits.row_characters + 1):
        if len(line) > limits.row_characters:
            raise _too_long(limits)
        yield line


def parse_json(text: str, limits: DatasetLimits) -> Any:
    try:
        return _shallow(_DECODER.decode(text), limits)
    except (ValueError, RecursionError) as error:
        raise _refusal(error, limits) from None


class _Values:
    """Feeds the standard decoder one value at a time, so that memory holds one row."""

    def __init__(self, text: IO[str], limits: DatasetLimits) -> None:
        self._text, self._limits = text, limits
        self._buffer, self._position = "", 0

    def __iter__(self) -> Iterator[Any]:
        while self._peek():
            if not self._skip("["):
                yield self._value()
                continue
            while not self._skip("]"):
                yield self._value()
                if not self._skip(",") and self._peek() != "]":
                    raise BadData("not valid JSON", "expecting ',' or ']'; is the file cut short?")

    def _read_more(self) -> bool:
        rest = self._buffer[self._position :]
        more = self._text.read(max(_CHUNK, len(rest)))
        self._buffer, self._position = rest + more, 0
        return bool(more)

    def _peek(self) -> str:
        while not (found := _CONTENT.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found.group()

    def _skip(self, mark: str) -> bool:
        found = self._peek() == mark
        self._position += found
        return found

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, self._position = _DECODER.raw_decode(self._buffer, self._position)
            except (ValueError, RecursionError) as error:
                if not self._may_continue(error) or not self._read_more():
                    raise _refusal(error, self._limits) from None
            else:
                return _shallow(value, self._limits)

    def _may_continue(self, error: Exception) -> bool:
        """Whether decoding failed only because the buffer ends inside the value."""
        if not isinstance(error, json.JSONDecodeError):
            return False
        if not error.msg.startswith("Unterminated") and error.pos < len(self._buffer) - 16:
            return False
        if len(self._buffer) - self._position > self._limits.row_characters:
            raise _too_long(self._limits)
        return True


def _unwrapped(value: Any) -> list[Any]:
    """The rows of `{"data": [...]}` or `{"train": [...], "test": [...]}`; else just `value`."""
    if not isinstance(value, dict):
        return [value]
    lists = {
        key: rows
        for key, rows in value.items()
        if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)
    }
    if not lists or not KNOWN.isdisjoint(by_column(lists)):
        return [value]
    if all(map(split_named, lists)):
        return [{**row, "split": key} for key, rows in lists.items() for row in rows]
    if len(lists) == 1 and len(KNOWN.intersection(by_column(value))) < 2:
        return next(iter(lists.values()))
    return [value]


def _shallow(value: Any, limits: DatasetLimits) -> Any:
    if nests_past(value, limits.json_nesting):
        raise _too_deep(limits)
    return value


def _refusal(error: Exception, limits: DatasetLimits) -> BadData:
    if isinstance(error, RecursionError):
        return _too_deep(limits)
    detail = (
        error.msg.removesuffix(" starting at") if isinstance(error, json.JSONDecodeError) else ""
    )
    return BadData("not valid JSON", detail)


def _too_deep(limits: DatasetLimits) -> BadData:
    return BadData(f"JSON is nested past the limit of {limits.json_nesting} levels")


def _too_long(limits: DatasetLimits) -> BadData:
    limit = f"{limits.row_characters:,} characters"
    return BadData(f"a row, or an object that holds all rows, is past the limit of {limit}")
