"""What a new task does to the experts of older ones, under the default and under each preset."""

from dataclasses import replace

import pytest
import torch

from same_train.chat import Message
from same_train.methods import DEFAULT, PRESETS
from same_train.route_weights import experts_of, load_route


def rows(question, answer, count=24):
    return [
        [Message("user", (question.format(n),)), Message("assistant", (answer,))]
        for n in range(count)
    ]


ORDERS, GREETINGS = rows("Where is order {}?", "on its way", 160), rows("{} says: hello!", "hi")
# Without rule 3 a task takes every older expert, so there is always something to share.
SHARING = replace(DEFAULT, rules=(1, 2))


def test_an_older_task_keeps_its_experts_unless_the_new_versions_behave_alike(school):
    (first,) = school.teach("orders", ORDERS, epochs=1).tasks
    before = school.store.pointer().active
    older, newer = school.teach("greetings", GREETINGS, SHARING).tasks
    assert older == first and newer.report.bank_experts == 2 + 4
    assert [(effect.task, effect.moved) for effect in newer.report.older_tasks] == [
        ("orders", False)
    ]
    assert 0 < newer.report.routing_entropy < 1 and len(newer.report.losses) == newer.report.steps

    school.store.activate(before)
    gently = {"steps": 1, "learning_rate": 1e-5, "by_name_only": True}
    older, newer = school.teach("again", ORDERS, SHARING, **gently).tasks
    assert newer.report.older_tasks[0].moved and newer.report.bank_experts == 4
    assert {*older.routes[0].files} < {*newer.routes[0].files}
    assert older.routes[0].files != first.routes[0].files

    answers = school.texts(ORDERS[:4], "same:orders")
    school.store.delete_task("again")
    assert school.texts(ORDERS[:4], "same:orders") == answers == ["on its way"] * 4


@pytest.mark.parametrize(
    ("preset", "trains_all"),
    [("moelora", True), ("paper-rules-1-2", True), ("paper", False), ("rules-alone", False)],
)
def test_a_shared_bank_has_eight_experts_of_which_rule_3_trains_some(school, preset, trains_all):
    def weights(task):
        return load_route(school.store, task.routes[0], school.bench.base.shape, 8)[0][
            "down"
        ].expand

    before = weights(school.teach("orders", ORDERS, PRESETS[preset], steps=4).tasks[0])
    older, newer = school.teach("greetings", GREETINGS, PRESETS[preset], steps=4).tasks
    assert older.routes == newer.routes and not newer.gates
    assert [number for number, _ in experts_of(newer.routes[0])[0]] == list(range(8))
    trained = [not torch.equal(was, now) for was, now in zip(before, weights(newer), strict=True)]
    assert any(trained) and all(trained) == trains_all


def test_one_sequential_lora_is_overwritten_by_each_task(school):
    school.teach("orders", ORDERS, PRESETS["sequential-lora"], epochs=1)
    assert school.texts(ORDERS[:1], "same:orders") == ["on its way"]
    older, newer = school.teach("greetings", GREETINGS, PRESETS["sequential-lora"]).tasks
    assert older.routes == newer.routes and newer.report.bank_experts == 1
    assert school.texts(ORDERS[:1], "same:orders") == ["hi"]


def test_a_job_that_stops_improving_ends_early(school, monkeypatch):
    monkeypatch.setattr("same_train.schedule._STEPS_BETWEEN_CHECKS", 4)
    (task,) = school.teach("orders", ORDERS, epochs=None, learning_rate=1e-6).tasks
    assert task.report.steps == 16
