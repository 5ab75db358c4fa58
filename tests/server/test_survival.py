"""Real processes, real signals, and too much load."""

import json
import resource
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import psutil
import pytest

from live import QUICK, eventually, is_alive, text_task
from same_server.jobs.table import JobTable
from same_train.errors import UnusableCheckpoint

ORDER = "Where is order 7?"
LONG = {"max_tokens": 400, "extra_body": {"ignore_eos": True}}


def test_a_job_outlives_its_server_but_not_three_of_its_trainers(new_server, tmp_path):
    server, task = (
        new_server(),
        text_task(tmp_path / "t.json", "{} says: good morning!", "good day"),
    )
    with server:
        server.post("greetings", task, QUICK | {"epochs": 30}).raise_for_status()
        eventually(lambda: (server.job("greetings")["progress"] or {}).get("loss"))
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.stop(signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, children)), 10)

    with server:
        assert server.answer(ORDER) == "on its way"
        assert server.ended("greetings")["status"] == "succeeded"
        assert server.answer("3 says: good morning!") == "good day"
        server.post("doomed", task).raise_for_status()
        for _ in range(3):
            (trainer := eventually(server.trainer)).kill()
            eventually(lambda trainer=trainer: not is_alive(trainer))
        job = server.ended("doomed")
        assert job["status"] == "failed" and "killed by SIGKILL, 3 times" in job["error"]
        assert server.answer(ORDER) == "on its way"


def test_sigterm_drains_requests_and_keeps_the_job(new_server, tmp_path):
    with new_server() as server:
        server.post("slow", text_task(tmp_path / "t.json", "Wait {}", "yes"), {"epochs": 1000})
        trainer = eventually(server.trainer)
        chunks = iter(server.ask("Hello", "same:base", n=32, stream=True, **LONG))
        next(chunks)
        server.process.terminate()
        assert sum(chunk.choices[0].finish_reason == "length" for chunk in chunks) == 32
        assert server.process.wait(60) == 0
    assert not is_alive(trainer)
    job = JobTable(server.data_dir).find("slow")
    assert job.status == "running" and (server.data_dir / "uploads" / f"{job.id}.sqlite").exists()


@pytest.mark.skipif(not psutil.LINUX, reason="sets a limit on another process")
def test_a_trainer_that_cannot_write_fails_alone_and_can_be_retried(new_server, tmp_path):
    with new_server() as server:
        before = server.active()
        server.post(
            "greetings", text_task(tmp_path / "t.json", "{} says: good morning!", "good day")
        )
        eventually(server.trainer).rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        job = server.ended("greetings")
        assert job["status"] == "failed" and str(server.data_dir) not in job["error"]
        assert server.active() == before and server.answer(ORDER) == "on its way"
        server.http.post("/tasks/greetings/retry").raise_for_status()
        assert server.ended("greetings")["status"] == "succeeded"


@pytest.mark.skipif(not psutil.LINUX, reason="sets a limit on another process")
def test_a_trainer_that_runs_out_of_memory_fails_alone(new_server, tmp_path):
    task = text_task(tmp_path / "t.json", "{} " + "and so on " * 30, "yes", rows=300)
    with new_server() as server:
        server.post("greedy", task, {"batch_size": 256, "epochs": 1000, "by_name_only": True})
        eventually(lambda: (server.job("greedy")["progress"] or {}).get("loss"))
        server.trainer().rlimit(resource.RLIMIT_AS, (2**20, 2**20))
        assert "ran out of memory" in server.ended("greedy")["error"]
        assert server.answer(ORDER) == "on its way"


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_served(new_server):
    server = new_server()
    damaged = json.loads((server.data_dir / "active.json").read_text())["active"]
    manifest = json.loads((server.data_dir / "checkpoints" / f"{damaged}.json").read_text())
    file = server.data_dir / "files" / manifest["tasks"][-1]["routes"][0]["files"][0]
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with server:
        assert server.active()["id"] == manifest["parent"]
        assert (
            f"Checkpoint {damaged} cannot be served. File {file.name} is damaged"
            in server.log.read_text()
        )
        refusal = server.http.post(f"/checkpoints/{damaged}/activate")
        assert refusal.status_code == 409 and file.name in refusal.text
        assert server.active()["tasks"] == ["colours"]


def test_a_newer_job_table_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UnusableCheckpoint, match="format 99"):
        JobTable(tmp_path)


def test_overload(new_server):
    with new_server(max_running=4, max_waiting=4, cache_tokens=1024) as server:
        alone = server.answer("Hello", "same:base", **LONG)

        def attempt(_):
            try:
                return server.answer("Hello", "same:base", **LONG)
            except openai.RateLimitError as refusal:
                return 1 <= int(refusal.response.headers["retry-after"]) <= 30

        with ThreadPoolExecutor(32) as clients:
            assert set(clients.map(attempt, range(32))) == {alone, True}
        assert server.metric("vllm:num_preemptions_total") > 0

        messages = [{"role": "user", "content": "Hello"}]
        unread = {"messages": messages, "stream": True, "n": 8, "ignore_eos": True}
        before = server.metric("vllm:generation_tokens_total")
        with server.raw_chat(unread | {"logprobs": True, "top_logprobs": 20, "max_tokens": 480}):
            eventually(lambda: server.metric("vllm:generation_tokens_total") == before + 8 * 480)
            assert server.answer(ORDER) == "on its way"
        assert server.metric("vllm:kv_cache_usage_perc") == server.metric("same:routes_in_use") == 0
