"""A data directory that format 1 wrote. It must keep opening, whole, in every later version."""

import json
import shutil
from pathlib import Path

import pytest

from live import COLOUR_QUESTION, COLOURS, Server, text_task, with_picture
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from tiny_models import picture

STORED = Path(__file__).parent / "format_1"


def answers(server):
    contents = [with_picture(picture(99, colour=c).data, COLOUR_QUESTION) for c in COLOURS.values()]
    replies = [server.ask(c, logprobs=True) for c in (*contents, "Where is order 7?")]
    return [
        [r.model, r.choices[0].message.content, [t.logprob for t in r.choices[0].logprobs.content]]
        for r in replies
    ]


def test_it_opens_answers_the_same_and_goes_on_learning(tmp_path):
    expected = json.loads((STORED / "answers.json").read_text())
    with Server(shutil.copytree(STORED / "data", tmp_path / "data"), STORED / "model") as server:
        for (*reply, logprobs), (*stored, earlier) in zip(answers(server), expected, strict=True):
            assert reply == stored and logprobs == pytest.approx(earlier, abs=0.01)
        jobs = server.http.get("/tasks").json()["data"]
        assert [(job["name"], job["status"]) for job in jobs] == [
            ("colours", "succeeded"),
            ("orders", "succeeded"),
        ]
        server.learn(
            "greetings", text_task(tmp_path / "t.json", "{} says: good morning!", "good day")
        )
        assert server.active()["tasks"] == ["colours", "orders", "greetings"]
    store = Store(server.data_dir)
    with Dataset(store.verified(store.manifest(jobs[1]["checkpoint"]).tasks[1].held_out)) as kept:
        assert [example[-1].text for example in kept] == ["on its way"] * 2
