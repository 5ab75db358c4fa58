"""Collects every bad row of a dataset into one message."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from same_train.errors import InvalidDataset

_SPELLED_OUT = 20


class Place(NamedTuple):
    file: str
    # As an editor or a spreadsheet counts. None stands for the whole file.
    row: int | None = None

    def __str__(self) -> str:
        return printable(self.file) + ("" if self.row is None else f", row {self.row}")


class BadData(InvalidDataset):
    """Rows that share a `cause` are reported together; `detail` is particular to one."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(printable(cause, 500) + (f": {printable(detail)}" if detail else ""))
        self.cause = printable(cause, 500)


def printable(text: str, longest: int = 200) -> str:
    """Makes a user's text safe for terminals and logs."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-longest // 2 :]}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


@dataclass
class _Group:
    lines: list[str] = field(default_factory=list)
    more_files: list[str] = field(default_factory=list)
    more_rows: dict[str, list[int]] = field(default_factory=dict)


class Problems:
    def __init__(self) -> None:
        self.count = 0
        self._groups: dict[str, _Group] = {}

    def add(self, place: Place, error: BadData) -> None:
        self.count += 1
        # "Too long" is one cause, whatever each row's length.
        group = self._groups.setdefault(re.sub(r"\d[\d,]*", "", error.cause), _Group())
        if len(group.lines) < _SPELLED_OUT:
            group.lines.append(f"{place}: {error}")
        elif place.row is None:
            group.more_files.append(str(place))
        else:
            group.more_rows.setdefault(place.file, []).append(place.row)

    def raise_any(self) -> None:
        if not self.count:
            return
        lines = [f"The dataset has {self.count:,} problem{'s' if self.count > 1 else ''}:"]
        for group in self._groups.values():
            lines += group.lines
            if group.more_files:
                lines.append(f"likewise {', '.join(group.more_files)}")
            for file, rows in group.more_rows.items():
                lines.append(f"likewise {Place(file)}, rows {', '.join(_ranges(rows))}")
        raise InvalidDataset("\n".join(lines))


def _ranges(rows: Sequence[int]) -> Iterator[str]:
    start = 0
    while start < len(rows):
        end = start + 1
        step = rows[end] - rows[start] if end < len(rows) else 1
        while end < len(rows) and rows[end] - rows[end - 1] == step:
            end += 1
        if end - start < (2 if step == 1 else 6):
            yield str(rows[start])
            start += 1
        else:
            yield f"{rows[start]}-{rows[end - 1]}" + ("" if step == 1 else f" in steps of {step}")
            start = end
