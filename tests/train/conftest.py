import pytest

from live import QUICK
from same_client import TaskConfig
from same_train.checkpoints.store import Store
from same_train.learning import Lesson, learn
from same_train.methods import DEFAULT


class School:
    """Teaches a data directory in this process, and asks it through the engine."""

    def __init__(self, bench, folder):
        self.bench, self.store, self._jobs = bench, Store(folder), 0

    def teach(self, name, rows, method=DEFAULT, continues=False, **config):
        self._jobs += 1
        lesson = Lesson(
            name, f"job.{self._jobs}", rows, TaskConfig(**QUICK | config), method, continues
        )
        return self.store.manifest(learn(self.bench.passes, self.store, lesson, lambda _: None))

    def ask(self, rows, model="same"):
        with self.bench.examiner(self.store) as examiner:
            return examiner.ask([row[:-1] for row in rows], model, 16)

    def texts(self, rows, model="same"):
        return [answer.text for answer in self.ask(rows, model)]


@pytest.fixture
def school(bench, tmp_path):
    return School(bench, tmp_path / "data")
