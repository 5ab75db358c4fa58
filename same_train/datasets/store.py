"""A dataset at rest: one SQLite file of conversations, with each distinct picture stored once."""

import json
import operator
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from same_train.chat import Conversation, Message, Picture
from same_train.errors import InvalidDataset

FORMAT_VERSION = 1

_SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE examples (position INTEGER PRIMARY KEY, messages TEXT NOT NULL);
CREATE TABLE pictures (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
"""


class Dataset(Sequence[Conversation]):
    """A read-only sequence of conversations, which threads may share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        try:
            self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
        except sqlite3.Error as error:
            raise InvalidDataset(f"the stored dataset {path.name} cannot be opened") from error
        try:
            version = self._value("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise InvalidDataset(
                    f"the stored dataset {path.name} has format version {version}, and this "
                    f"release reads up to {FORMAT_VERSION}; upgrade same-serve"
                )
            self._length: int = self._value("SELECT coalesce(max(position) + 1, 0) FROM examples")
        except InvalidDataset:
            self.close()
            raise

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Message, ...]:  # type: ignore[override]
        position = range(self._length)[operator.index(index)]
        stored = self._value("SELECT messages FROM examples WHERE position = ?", position)
        return tuple(
            Message(message["role"], tuple(map(self._part, message["parts"])), message["loss"])
            for message in json.loads(stored)
        )

    def __iter__(self) -> Iterator[tuple[Message, ...]]:
        return (self[position] for position in range(self._length))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def picture_count(self) -> int:
        return self._value("SELECT count(*) FROM pictures")

    def _part(self, stored: str | dict[str, str]) -> str | Picture:
        if isinstance(stored, str):
            return stored
        return Picture(self._value("SELECT data FROM pictures WHERE digest = ?", stored["picture"]))

    def _value(self, query: str, *parameters: object) -> Any:
        try:
            with self._lock:
                return self._connection.execute(query, parameters).fetchone()[0]
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise InvalidDataset(f"the stored dataset {self.path.name} is damaged") from error


def write_dataset(path: Path, conversations: Iterable[Conversation]) -> int:
    """Returns how many were written. `path` appears whole, or not at all if the iterable raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.partial")
    count = 0
    try:
        with closing(sqlite3.connect(unfinished)) as connection:
            connection.executescript(_SCHEMA)
            for conversation in conversations:
                _insert(connection, count, conversation)
                count += 1
            connection.commit()
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return count


def _insert(connection: sqlite3.Connection, position: int, conversation: Conversation) -> None:
    def stored(part: str | Picture) -> str | dict[str, str]:
        if isinstance(part, str):
            return part
        connection.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?)", (part.digest, part.data))
        return {"picture": part.digest}

    messages = [
        {"role": turn.role, "parts": [stored(part) for part in turn.parts], "loss": turn.supervised}
        for turn in conversation
    ]
    connection.execute("INSERT INTO examples VALUES (?, ?)", (position, json.dumps(messages)))
