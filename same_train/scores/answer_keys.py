"""Files that hold several people's answers apart from the questions."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from same_train.datasets.conversations import Row
from same_train.errors import InvalidDataset

# A test row and its position, counted from 1, give its answers.
AnswerKey = Callable[[Row, int], list[str]]


def read_answer_key(path: Path) -> AnswerKey:
    if not path.is_file():
        raise InvalidDataset(f"{path} is missing. It holds the answers to score against.")
    try:
        content = json.loads(path.read_bytes())
        return _captions(content) if "annotations" in content else _votes(content)
    except (ValueError, KeyError, TypeError):
        raise InvalidDataset(f"{path} holds neither TextVQA's answers nor COCO captions") from None


def _votes(content: Any) -> AnswerKey:
    answers = {str(entry["question_id"]): entry["answers"] for entry in content["data"]}
    return lambda row, _: answers.get(str(row.get("questionid")), [])


def _captions(content: Any) -> AnswerKey:
    captions = defaultdict(list)
    for entry in content["annotations"]:
        captions[int(entry["image_id"])].append(entry["caption"])
    numbers = {
        posixpath.basename(picture["file_name"]): int(picture["id"])
        for picture in content.get("images", [])
        if "file_name" in picture
    }
    # UCIT numbers its pictures in the order of its test rows.
    return lambda row, position: captions[
        numbers.get(posixpath.basename(str(row.get("image"))), position)
    ]
