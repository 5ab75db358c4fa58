import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs import random_route
from same_client.schemas import Score, TaskReport
from same_kernels.interface import Shape
from same_train.checkpoints.manifest import Foundation, Preparation, Route, Task
from same_train.checkpoints.store import Store
from same_train.errors import BadCheckpoint, UnusableCheckpoint
from same_train.route_weights import name_tensors, read_route

FOUNDATION = Foundation(
    model="m", revision=None, fingerprint="f", pictures=Preparation(size=8, fit="pad"), rank=8
)
SCORE = Score(loss=1, exact_match=0)
REPORT = TaskReport(
    trained_on=8,
    held_out=2,
    steps=1,
    before=SCORE,
    after=SCORE,
    fresh_experts=2,
    older_experts=0,
    seconds=1,
)


@pytest.fixture
def store(tmp_path):
    (made := Store(tmp_path, keep=3)).start(FOUNDATION)
    return made


def add(store, name, meanwhile=lambda: None):
    """Returns the checkpoint, or None if the pointer moved."""
    with store.draft(store.pointer().active, FOUNDATION) as draft:
        own, statistics = (draft.add(lambda p, t=t: p.write_text(t)) for t in (name, f"{name}?"))
        route = Route(files=(own,), layers=())
        task = Task(
            name=name,
            jobs=(f"job.{name}",),
            routes=(route,),
            gates=(),
            held_out=own,
            score=SCORE,
            report=REPORT,
        )
        meanwhile()
        return draft.commit(name, (*draft.parent.tasks, task), statistics)
    return None


def served(store):
    return [task.name for task in store.manifest(store.pointer().active).tasks]


def stored(tmp_path):
    return {path.read_text() for path in (tmp_path / "files").iterdir()}


def test_a_job_cannot_undo_a_rollback_or_a_deletion(store):
    first, _ = add(store, "a"), add(store, "b")
    assert add(store, "c", lambda: store.activate(first)) is None
    assert served(store) == ["a"]
    assert add(store, "c", lambda: store.delete_task("a")) is None
    assert add(store, "c") and served(store) == ["c"]


def test_writers_at_once_lose_no_task(store, tmp_path):
    def write(name):
        while not add(Store(tmp_path), name):
            pass

    with ThreadPoolExecutor(6) as writers:
        list(writers.map(write, "abcdef"))
    assert sorted(served(store)) == list("abcdef")


def test_pruning_keeps_the_active_checkpoint_and_every_tasks_last_copy(store, tmp_path):
    first, only_b = add(store, "a"), add(store, "b")
    store.activate(first)
    newest = [add(store, name) for name in "cdef"][-3:]
    assert list(store.history())[1:] == [only_b, *newest]
    assert stored(tmp_path) == {*"abcdef", "b?", "d?", "e?", "f?"}


def test_a_deleted_task_leaves_every_checkpoint_and_the_disk(store, tmp_path):
    add(store, "a"), add(store, "b")
    assert store.delete_task("a") and not store.delete_task("a")
    assert not any(manifest.task("a") for manifest in store.history().values())
    assert "a" not in stored(tmp_path) and served(store) == ["b"]


def test_scratch_folders_are_swept_only_once_abandoned(store, tmp_path):
    (abandoned := tmp_path / "scratch" / "abandoned").mkdir()
    with store.scratch() as first, store.scratch() as second:
        assert first.exists() and not abandoned.exists()
    assert not first.exists() and not second.exists()


def test_the_model_can_change_until_a_task_is_learned(store):
    other = FOUNDATION.model_copy(update={"fingerprint": "g"})
    store.start(other)
    assert len(store.history()) == 1
    with pytest.raises(UnusableCheckpoint):
        add(store, "a")
    store.start(FOUNDATION)
    add(store, "a")
    with pytest.raises(UnusableCheckpoint, match=r"weights f\), not m \(weights g"):
        store.start(other)


def test_a_crash_before_the_pointer_moves_commits_nothing(store, tmp_path, monkeypatch):
    before = store.history()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, "_point", lambda **changes: 1 / 0)
        add(store, "a")
    assert store.history() == before
    add(store, "b")
    assert stored(tmp_path) == {"b", "b?"} and len(list(tmp_path.glob("checkpoints/*"))) == 2


def test_a_damaged_manifest_does_not_stop_pruning(store, tmp_path):
    (tmp_path / "checkpoints" / f"{add(store, 'a')}.json").write_text("")
    store.activate(store.pointer().checkpoints[0])
    add(store, "b"), store.delete_task("b")
    assert stored(tmp_path) <= {"b?"}


def test_a_newer_format_is_refused(store, tmp_path):
    content = json.dumps({"format": 99}).encode()
    checkpoint = hashlib.sha256(content).hexdigest()[:12]
    (tmp_path / "checkpoints" / f"{checkpoint}.json").write_bytes(content)
    with pytest.raises(UnusableCheckpoint, match=f"{checkpoint} has format 99"):
        store.manifest(checkpoint)
    (tmp_path / "active.json").write_bytes(content)
    with pytest.raises(UnusableCheckpoint, match="data directory has format 99"):
        store.start(FOUNDATION)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t: t.pop("0.1.down.expand"), "0.1.down.expand is missing"),
        (lambda t: t.update(extra=t["0.1.down.expand"]), "extra of file .* belongs to no expert"),
        (lambda t: t.update({"0.0.down.shrink": t["0.0.down.expand"]}), "wrong shape"),
    ],
)
def test_a_route_with_a_tensor_missing_or_unused_is_refused(spoil, cause):
    shape = Shape(1, 8, 12, 1, 1, 8, 10, 16, 1e-5)
    tensors = name_tensors(random_route(shape, seed=0, most=2), [[0, 1]])
    route = Route(files=("0" * 64,), layers=(((0, 0), (1, 0)),))
    assert len(read_route(route, lambda _: dict(tensors), shape, 8)[0]["down"].shrink) == 2
    spoil(tensors)
    with pytest.raises(BadCheckpoint, match=cause):
        read_route(route, lambda _: tensors, shape, 8)
