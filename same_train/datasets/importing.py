"""Reads a dataset as its owner keeps it, checks every row, and stores the examples."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from same_train.chat import Conversation, Picture, pictures_in
from same_train.datasets.conversations import Row, conversation_from
from same_train.datasets.files import check_unpacked
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.problems import BadData, Place, Problems, printable
from same_train.datasets.source import Source, open_source
from same_train.datasets.store import Dataset, write_dataset
from same_train.datasets.tables import format_of
from same_train.errors import InvalidDataset, InvalidInput
from same_train.pictures import open_picture

MOST_DISTINCT_ANSWERS = 1000

_DECODING_THREADS = 4
_ROWS_AHEAD = 16

Check = Callable[[Conversation], None]


class Summary(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    examples: int
    # Each distinct picture counts once.
    pictures: int
    # Counting stops at MOST_DISTINCT_ANSWERS.
    distinct_answers: int
    format: str
    files_used: tuple[str, ...]
    files_skipped: tuple[str, ...]


def import_dataset(
    source: Path,
    destination: Path,
    *,
    name: str | None = None,
    check: Check | None = None,
    limits: DatasetLimits = DatasetLimits(),  # noqa: B008 (frozen)
    split: Literal["train", "test"] = "train",
    confined: bool = False,
) -> Summary:
    """Writes `destination` only if every row is good, and otherwise names each bad one.

    `name` is what the user calls `source`. `check` refuses a conversation by raising
    InvalidInput, and runs on the calling thread. When `confined`, only `source` itself is read.
    """
    answers: set[int] = set()

    def counted(conversations: Iterator[Conversation]) -> Iterator[Conversation]:
        characters = 0
        for conversation in conversations:
            for message in conversation:
                # Parquet can repeat one long text for almost no bytes.
                check_unpacked(characters := characters + len(message.text), limits)
                learned = message.role == "assistant" and message.supervised
                if learned and len(answers) < MOST_DISTINCT_ANSWERS:
                    answers.add(hash(message.text))
            yield conversation

    with open_source(source, name, split, limits, confined) as opened:
        write_dataset(destination, counted(good_conversations(opened, check)))
        layout = opened.layout
        formats = {format_of(table, opened.files[table]) for table in layout.tables}
    class_folders = sorted({f"{picture.rpartition('/')[0]}/" for picture in layout.labels})
    with Dataset(destination) as dataset:
        return Summary(
            examples=len(dataset),
            pictures=dataset.picture_count,
            distinct_answers=len(answers),
            format=", ".join(sorted(formats)) or "class folders",
            files_used=tuple(map(printable, layout.tables or class_folders)),
            files_skipped=tuple(map(printable, layout.skipped)),
        )


def good_conversations(source: Source, check: Check | None = None) -> Iterator[Conversation]:
    problems = Problems()
    found = False
    for place, outcome in _decoded(source):
        found = True
        if isinstance(outcome, BadData):
            problems.add(place, outcome)
            continue
        try:
            if check:
                check(outcome)
        except InvalidInput as error:
            problems.add(place, BadData(str(error)))
        if not problems.count:
            yield outcome
    problems.raise_any()
    if not found:
        tables = printable(", ".join(source.layout.tables))
        raise InvalidDataset(f"{tables}: there are no {source.split} examples")


def _decoded(source: Source) -> Iterator[tuple[Place, Conversation | BadData]]:
    """Every row in order, once threads running a little ahead have decoded its pictures."""
    decoding: dict[str, Future[str | None]] = {}
    faults: dict[str, str | None] = {}
    waiting: deque[_Row] = deque()

    def settle() -> tuple[Place, Conversation | BadData]:
        row = waiting.popleft()
        digests = [picture.digest for picture in row.pictures]
        for digest in decoding.keys() & digests:
            faults[digest] = decoding.pop(digest).result()
        for digest in digests:
            if fault := faults[digest]:
                return row.place, BadData(fault, row.picture_paths.get(digest, ""))
        return row.place, row.outcome

    with ThreadPoolExecutor(_DECODING_THREADS) as threads:
        for place, cells in source.rows():
            waiting.append(_Row(source, place, cells))
            for picture in waiting[-1].pictures:
                if picture.digest not in faults and picture.digest not in decoding:
                    decoding[picture.digest] = threads.submit(_fault, picture, source.limits)
            if len(waiting) > _ROWS_AHEAD:
                yield settle()
        while waiting:
            yield settle()


class _Row:
    def __init__(self, source: Source, place: Place, cells: Row | BadData) -> None:
        self.place = place
        self.pictures: list[Picture] = []
        self.picture_paths: dict[str, str] = {}
        self.outcome: Conversation | BadData

        def load(reference: str) -> Picture:
            picture = source.picture(place.file, reference)
            if reference != place.file:
                self.picture_paths[picture.digest] = reference
            return picture

        try:
            if isinstance(cells, BadData):
                raise cells
            self.outcome = conversation_from(cells, load, source.limits)
            self.pictures = pictures_in(self.outcome)
        except BadData as error:
            self.outcome = error


def _fault(picture: Picture, limits: DatasetLimits) -> str | None:
    try:
        # A JPEG at a reduced scale is still read to its last byte.
        open_picture(picture.data, limits.pixels, at_least=1)
    except InvalidInput as error:
        return str(error)
    return None
