import sqlite3
from contextlib import closing

import numpy as np
import pytest

from same_train.chat import Message, Picture
from same_train.datasets.store import Dataset, write_dataset
from same_train.errors import InvalidDataset

PICTURE = Picture(b"pixels")
CONVERSATIONS = [
    (Message("user", ("before", PICTURE, "après")), Message("assistant", ("a",), supervised=False)),
    (Message("user", (PICTURE,)), Message("assistant", ("b",))),
]


def test_conversations_come_back_and_share_pictures(tmp_path):
    path = tmp_path / "what? 100%.db"
    assert write_dataset(path, iter(CONVERSATIONS)) == 2
    with Dataset(path) as dataset:
        assert list(dataset) == CONVERSATIONS
        assert (len(dataset), dataset.picture_count) == (2, 1)
        assert dataset[-1] == dataset[np.int64(1)] == CONVERSATIONS[1]
        with pytest.raises(IndexError):
            dataset[2]


def test_a_failed_write_leaves_nothing(tmp_path):
    def failing():
        yield CONVERSATIONS[0]
        raise InvalidDataset("bad row")

    with pytest.raises(InvalidDataset):
        write_dataset(tmp_path / "data.db", failing())
    assert list(tmp_path.iterdir()) == []


def test_a_newer_or_damaged_file_is_refused(tmp_path):
    path = tmp_path / "data.db"
    write_dataset(path, [])
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InvalidDataset, match="format version 99"):
        Dataset(path)
    path.write_bytes(b"something else" * 100)
    with pytest.raises(InvalidDataset, match="damaged"):
        Dataset(path)
