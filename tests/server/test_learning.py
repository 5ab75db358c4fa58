"""Posting tasks to a live server, and what becomes of them."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from live import COLOUR_QUESTION, COLOURS, eventually, llava_row, text_task, with_picture
from tiny_models import picture

ORDER = "Where is order 7?"
ENDLESS = {"epochs": 1000, "batch_size": 1, "by_name_only": True}


@pytest.fixture(scope="module")
def own(new_server):
    with new_server(dtype="float32") as running:
        yield running


def test_the_gate_sends_each_request_to_its_task(server):
    checkpoint = server.active()["id"]
    for name, colour in COLOURS.items():
        reply = server.ask(with_picture(picture(99, colour=colour).data, COLOUR_QUESTION))
        assert reply.model == f"same:colours@{checkpoint}"
        assert reply.choices[0].message.content == name
    assert server.answer(ORDER) == "on its way"
    assert server.answer(ORDER, "same:base") != "on its way"
    assert server.ask("Write a long poem about the sea, please.").model == "same:base"


def test_a_task_gives_its_best_answer_unless_a_temperature_is_named(server):
    def answers(**options):
        reply = server.ask("?", "same:orders", n=8, extra_body={"ignore_eos": True}, **options)
        return {choice.message.content for choice in reply.choices}

    assert len(answers(temperature=None)) == 1
    assert len(answers(temperature=2)) > 1


def test_an_older_checkpoint_can_be_asked_for(server):
    parent = server.active()["parent"]
    assert server.ask(ORDER, f"same@{parent[:6]}").model == "same:base"
    assert server.ask(ORDER, f"same:colours@{parent}").model == f"same:colours@{parent}"
    with pytest.raises(openai.NotFoundError):
        server.ask(ORDER, f"same:orders@{parent}")


def test_a_job_reports_its_scores_and_leaves_no_training_data(server):
    report = server.job("orders")["report"]
    assert (report["trained_on"], report["held_out"]) == (22, 2)
    assert report["after"]["loss"] < report["before"]["loss"]
    assert (report["before"]["exact_match"], report["after"]["exact_match"]) == (0, 1)
    assert not list((server.data_dir / "uploads").iterdir())


def test_every_reply_under_swaps_is_its_own_checkpoints(own, tmp_path):
    """Two checkpoints hold different tasks of one name. They are swapped under streaming load."""
    start, by_name = own.active()["id"], {"epochs": 4, "by_name_only": True}
    checkpoints = []
    for answer in ("first version", "a second one"):
        own.http.post(f"/checkpoints/{start}/activate").raise_for_status()
        task = text_task(tmp_path / "task.json", "Say it {}", answer)
        checkpoints.append(own.learn("twin", task, by_name)["checkpoint"])
    questions = [f"A question that is longer than one page, number {n}" for n in range(3)]
    long = {"max_tokens": 120, "extra_body": {"ignore_eos": True}}
    alone = {
        (question, f"same:twin@{c}"): own.answer(question, f"same:twin@{c}", **long)
        for question in questions
        for c in checkpoints
    }
    assert len(set(alone.values())) == len(alone)
    swaps, done = [], threading.Event()

    def stream(question):
        replies = []
        while not done.is_set():
            chunks = iter(own.ask(question, "same:twin", stream=True, **long))
            first, before = next(chunks), len(swaps)
            text = "".join(c.choices[0].delta.content for c in (first, *chunks))
            replies.append((question, first.model, text, len(swaps) > before))
        return replies

    with ThreadPoolExecutor(6) as pool:
        streams = [pool.submit(stream, question) for question in questions * 2]
        try:
            for checkpoint in checkpoints * 8:
                served = own.metric("same:requests_total")
                swaps.append(own.http.post(f"/checkpoints/{checkpoint}/activate").status_code)
                eventually(lambda served=served: own.metric("same:requests_total") > served + 2)
        finally:
            done.set()
    replies = [reply for future in streams for reply in future.result()]
    assert set(swaps) == {200}
    assert len({model for _, model, _, _ in replies}) == 2
    assert any(swapped for *_, swapped in replies)
    for question, model, text, _ in replies:
        assert text == alone[question, model]

    own.http.delete("/tasks/twin").raise_for_status()
    for checkpoint in checkpoints:
        with pytest.raises(openai.NotFoundError):
            own.ask("Hello", f"same:twin@{checkpoint}")
    assert "twin" not in own.http.post(f"/checkpoints/{checkpoints[0]}/activate").json()["tasks"]
    assert own.answer(ORDER) == "on its way"


def test_a_checkpoint_from_same_train_is_swapped_in(own, tmp_path):
    task = text_task(tmp_path / "Mes Réponses.json", "{} + nothing =", "itself")
    result = own.same("train", task, "--epochs", 6, "--learning-rate", 0.01, "--json")
    assert result.returncode == 0, result.stderr
    checkpoint = json.loads(result.stdout)["checkpoint"]
    eventually(lambda: own.active()["id"] == checkpoint)
    assert own.answer("3 + nothing =", "same:Mes_Reponses") == "itself"
    assert own.job("Mes_Reponses")["status"] == "succeeded"


@pytest.mark.parametrize(
    ("question", "config", "status", "cause"),
    [
        ("Count {}", {"learning_rate": 1e30, "by_name_only": True}, "failed", "The loss was nan"),
        ("Where is order {}?", {}, "rejected", "'bad' from those of 'orders'"),
    ],
)
def test_a_job_that_fails_changes_nothing(own, tmp_path, question, config, status, cause):
    before = own.active()
    job = own.post("bad", text_task(tmp_path / "bad.json", question, "no"), config).json()
    job = own.ended(job["id"])
    assert job["status"] == status and cause in job["error"]
    assert own.active() == before
    assert own.answer(ORDER) == "on its way"


def test_cancel_retry_and_idempotency(own, tmp_path):
    task, key = text_task(tmp_path / "task.json", "Wait {}", "yes"), {"idempotency-key": "k"}
    running = own.post("slow", task, ENDLESS, headers=key)
    assert (running.status_code, running.json()["status"]) == (202, "queued")
    assert own.post("slow", task, ENDLESS, headers=key).json()["id"] == running.json()["id"]
    assert own.post("other", task, ENDLESS, headers=key).status_code == 409
    assert own.post("slow", task, ENDLESS).status_code == 409
    queued = own.post("next", task, ENDLESS).json()
    assert own.http.post(f"/tasks/{queued['id']}/cancel").json()["status"] == "cancelled"

    with own.http.stream("GET", "/tasks/slow/events") as events:
        states = (json.loads(line[6:]) for line in events.iter_lines() if line)
        next(state for state in states if (state["progress"] or {}).get("loss"))
        assert own.answer(ORDER) == "on its way"
        assert own.http.post("/tasks/slow/cancel").json()["status"] == "cancelled"
        assert list(states)[-1]["status"] == "cancelled"
    assert own.http.post("/tasks/slow/retry").json()["status"] == "queued"
    eventually(lambda: own.job("slow")["status"] == "running")
    own.http.delete(f"/tasks/{running.json()['id']}").raise_for_status()
    assert own.http.get("/tasks/slow").status_code == 404
    assert not list((own.data_dir / "uploads").glob(f"{running.json()['id']}*"))


GOOD = [llava_row(f"Question {n}", "answer") for n in range(10)]


@pytest.mark.parametrize(
    ("name", "rows", "config", "status", "causes"),
    [
        ("base", GOOD, {}, 400, ["name", "taken"]),
        ("../up", GOOD, {}, 400, ["name", "letters"]),
        ("a\n", GOOD, {}, 400, ["name", "letters"]),
        ("new", GOOD, {"epoch": 1}, 400, ["config.epoch"]),
        ("new", GOOD[:3], {}, 400, ["at least 8", "has 3"]),
        ("new", "{", {}, 400, ["rows.json", "JSON"]),
        ("new", " " * 2**21, {}, 413, ["max_upload_bytes"]),
        (
            "new",
            [*GOOD, llava_row("Q", ""), llava_row("Q " * 600, "A"), llava_row("Q", "A", "x.png")],
            {},
            400,
            ["rows.json", "11", "empty", "12", "maximum context length", "13", "x.png"],
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_post_is_refused_before_any_job(server, tmp_path, name, rows, config, status, causes):
    (tmp_path / "rows.json").write_text(rows if isinstance(rows, str) else json.dumps(rows))
    response = server.post(name, tmp_path / "rows.json", config)
    assert response.status_code == status
    for cause in causes:
        assert cause in response.json()["error"]["message"]
    assert str(server.data_dir) not in response.text
    assert len(server.http.get("/tasks").json()["data"]) == 2


def test_an_upload_that_is_abandoned_during_its_check_makes_no_job(own, tmp_path):
    task = text_task(tmp_path / "many.json", "Count {}", "no", rows=20_000)
    request = own.http.build_request(
        "POST", "/tasks", data={"name": "dropped"}, files={"file": (task.name, task.read_bytes())}
    )
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())

    def is_being_checked():
        return list((own.data_dir / "scratch").glob("*/upload"))

    with socket.create_connection(("127.0.0.1", request.url.port)) as connection:
        connection.sendall(f"POST /tasks HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        eventually(is_being_checked)
    eventually(lambda: not is_being_checked())
    assert own.http.get("/tasks/dropped").status_code == 404
