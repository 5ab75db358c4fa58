"""Reads any file of rows. Content decides the format, so a misnamed file still works."""

import io
import re
from collections.abc import Generator
from pathlib import PurePosixPath
from typing import Any, Literal

from same_train.datasets.csv_rows import csv_rows
from same_train.datasets.files import Opener, reading
from same_train.datasets.json_rows import json_lines_rows, json_rows
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.parquet_rows import parquet_rows
from same_train.datasets.problems import BadData

Format = Literal["zip", "Parquet", "JSON", "JSON Lines", "CSV"]

TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".pq")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
EXPORT_ADVICE = "a workbook cannot be read; export the sheet as CSV UTF-8"

_TEXT_READERS = {"JSON": json_rows, "JSON Lines": json_lines_rows, "CSV": csv_rows}
_OPENING_BYTES = 2**16
# An object that is followed by another on the next line.
_OBJECT_A_LINE = re.compile(rb"\{[^\r\n]+[\r\n]\s*(?<=[\r\n])\{")


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def format_of(name: str, open_file: Opener) -> Format:
    with reading(open_file) as stream:
        opening = stream.read(_OPENING_BYTES)
    suffix = suffix_of(name)
    if suffix in SPREADSHEET_SUFFIXES:
        raise BadData(EXPORT_ADVICE)
    if not opening:
        raise BadData("the file is empty")
    if opening.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if opening.startswith(b"PAR1") or suffix in (".parquet", ".pq"):
        return "Parquet"
    if suffix in (".csv", ".tsv"):
        return "CSV"
    content = opening.removeprefix(b"\xef\xbb\xbf").lstrip()
    if content.startswith(b"[") or re.match(rb"\{\s*[\r\n]", content):
        return "JSON"
    if suffix in (".jsonl", ".ndjson") or _OBJECT_A_LINE.match(content):
        return "JSON Lines"
    if suffix == ".json" or content.startswith(b"{"):
        return "JSON"
    if b"\0" in opening and suffix != ".txt":
        raise BadData("not a zip, or a Parquet, JSON, JSON Lines or CSV file in UTF-8")
    return "CSV"


def read_table(
    name: str, open_file: Opener, limits: DatasetLimits
) -> Generator[tuple[int | None, Any], None, None]:
    """Yields numbered rows. A fault is yielded as `BadData`; with no number, it is the file's."""
    try:
        format = format_of(name, open_file)
        if format == "zip":
            raise BadData("this is a zip inside the dataset; unpack it first")
        with reading(open_file) as stream:
            if format == "Parquet":
                yield from parquet_rows(stream, limits)
            else:
                with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                    yield from _TEXT_READERS[format](text, limits)
    except UnicodeDecodeError:
        yield None, BadData("the text is not UTF-8; save it as UTF-8 (in Excel, as CSV UTF-8)")
    except BadData as error:
        yield None, error
