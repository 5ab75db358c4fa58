"""Data directories as each format wrote them. They must keep opening, whole, in every version.

Format 2's is format 1's, after a correction of `orders` and a new task.
"""

import json
import shutil
from pathlib import Path

import pytest

from live import COLOUR_QUESTION, COLOURS, QUICK, Server, llava_row, text_task, with_picture
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from tiny_models import picture

HERE = Path(__file__).parent
MODEL = HERE / "format_1" / "model"
JOBS = {1: ["colours", "orders"], 2: ["colours", "orders", "orders", "greetings"]}
LATER_QUESTIONS = {1: [], 2: ["Where is order 99?", "3 says: good morning!"]}


def answers(server, version):
    contents = [with_picture(picture(99, colour=c).data, COLOUR_QUESTION) for c in COLOURS.values()]
    contents += ["Where is order 7?", *LATER_QUESTIONS[version]]
    return [
        [r.model, r.choices[0].message.content, [t.logprob for t in r.choices[0].logprobs.content]]
        for r in (server.ask(content, logprobs=True) for content in contents)
    ]


def correct(server, folder, question, answer):
    (folder / "fix.json").write_text(json.dumps([llava_row(question, answer)]))
    server.learn("orders", folder / "fix.json", {"learning_rate": 0.01})


@pytest.mark.parametrize("version", JOBS)
def test_it_opens_answers_the_same_and_goes_on_learning(version, tmp_path):
    stored = HERE / f"format_{version}"
    expected = json.loads((stored / "answers.json").read_text())
    with Server(shutil.copytree(stored / "data", tmp_path / "data"), MODEL) as server:
        found = answers(server, version)
        for (*reply, logprobs), (*then, earlier) in zip(found, expected, strict=True):
            assert reply == then and logprobs == pytest.approx(earlier, abs=0.01)
        jobs = server.http.get("/tasks").json()["data"]
        assert [job["name"] for job in jobs if job["status"] == "succeeded"] == JOBS[version]

        correct(server, tmp_path, "Where is order 55?", "late")
        assert server.answer("Where is order 55?") == "late"
        sums = text_task(tmp_path / "t.json", "{} + nothing =", "itself")
        server.learn("sums", sums, QUICK | {"by_name_only": True})
        assert server.answer("3 + nothing =", "same:sums") == "itself"
        assert [reply[1] for reply in answers(server, version)] == [own[1] for own in expected]
    store = Store(server.data_dir)
    with Dataset(store.verified(store.manifest(jobs[1]["checkpoint"]).tasks[1].held_out)) as kept:
        assert [example[-1].text for example in kept] == ["on its way"] * 2
