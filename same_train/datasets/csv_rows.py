"""Streams the rows of a spreadsheet export, numbered as the spreadsheet numbers them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from typing import IO, Any

from same_train.datasets.columns import KNOWN, TURNS, column, has_prompt
from same_train.datasets.json_rows import bounded_lines
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50


class NoHeader(BadData):
    """Perhaps not a table of examples at all."""


def csv_rows(text: IO[str], limits: DatasetLimits) -> Iterator[tuple[int, Any]]:
    # The default is too small for a cell that holds a picture.
    csv.field_size_limit(max(csv.field_size_limit(), limits.row_characters))
    lines = bounded_lines(text, limits)
    opening = list(islice(lines, _HEADER_WITHIN_LINES))
    header_line, separator, header = _find_header(opening)
    for name in KNOWN.intersection(header):
        if header.count(name) > 1:
            raise BadData("two columns have the same name; rename one", name)
    records = _records(chain(opening[header_line:], lines), separator, strict=True)
    for number in count(header_line + 1):
        try:
            cells = [cell.strip() for cell in next(records)]
        except StopIteration:
            return
        except csv.Error:
            yield number, BadData('a quotation mark is unmatched; inside a cell, write " as ""')
            continue
        if any(cells[len(header) :]):
            cause = f"more cells than columns; put quotes around text that holds {separator!r}"
            yield number, BadData(cause)
        elif any(cells) and not _repeats(header, cells):
            yield number, dict(zip(header, cells + [""] * len(header), strict=False))


def _records(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Known column names give away both the header's line and the separator."""
    partial = None
    for number, line in enumerate(lines, start=1):
        for separator in _SEPARATORS:
            header = [column(cell[:100]) for cell in next(_records([line], separator), [])]
            known = KNOWN.intersection(header)
            if has_prompt(known) and (len(known) > 1 or not known.isdisjoint(TURNS)):
                return number, separator, header
            if has_prompt(known):
                partial = partial or line
    advice = "name the columns picture, question and answer"
    if partial:
        raise BadData(f"the header lacks a column; {advice}. It reads", partial.strip())
    first_line = next((line.strip() for line in lines if line.strip()), "blank")
    raise NoHeader(
        f"no header row has a question or a picture; {advice}. The file begins", first_line
    )


def _repeats(header: list[str], cells: list[str]) -> bool:
    return len(cells) == len(header) and all(
        column(cell[:100]) == name for name, cell in zip(header, cells, strict=True)
    )
