"""Streams the rows of a Parquet file, as Hugging Face's `datasets` and pandas write them."""

import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from same_train.datasets.columns import KNOWN, PICTURES, column
from same_train.datasets.files import check_unpacked
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData

# Small, because a row may hold a whole photo.
_BATCH_ROWS = 32


def parquet_rows(stream: IO[bytes], limits: DatasetLimits) -> Iterator[tuple[int, Any]]:
    import pyarrow
    import pyarrow.parquet

    with ExitStack() as stack:
        if not isinstance(stream, io.BufferedReader):
            # Parquet is read out of order, and each seek in a zip starts from the beginning.
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            yield from enumerate(_rows(file, limits), start=1)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
            raise BadData("the Parquet file is truncated or damaged") from None


def _rows(file: Any, limits: DatasetLimits) -> Iterator[dict[str, Any]]:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_unpacked(sum(group.total_byte_size for group in groups), limits)
    headers = file.schema_arrow.names
    # Without a known column of pictures, the others are read so that one can be pointed out.
    has_pictures = any(column(header) in PICTURES for header in headers)
    wanted = [header for header in headers if column(header) in KNOWN or not has_pictures]
    singles = {field.name for field in file.schema_arrow if str(field.type) == "float"}
    class_names = _class_names(file.schema_arrow.metadata or {})
    for batch in file.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False):
        for row in batch.to_pylist():
            for header, value in row.items():
                if header in class_names and isinstance(value, int):
                    # An unlabelled row holds -1.
                    row[header] = class_names[header].get(value)
                elif isinstance(value, float) and value.is_integer():
                    # One gap or fraction turns a whole column of counts into floats.
                    row[header] = int(value)
                elif header in singles and value is not None:
                    row[header] = float(str(np.float32(value)))  # 3.8, not 3.799999952316284
            yield row


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Hugging Face stores a label as a number, and its name in the file's metadata."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            header: dict(enumerate(feature["names"]))
            for header, feature in features.items()
            if "names" in feature
        }
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        return {}
