"""Two replicas on a real local cluster. It takes long to start, so one test walks through it."""

import json
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from live import QUICK, Server, eventually, is_alive, text_task
from same_client.hosts import is_loopback

ORDER, ANSWER = "Where is order 7?", "on its way"
LONG = {"max_tokens": 400, "extra_body": {"ignore_eos": True}}
KEYS = {"admin_key": "the-admins-own-secret", "api_key": "the-callers-own-secret"}


def test_two_replicas(models, tmp_path):
    orders = text_task(tmp_path / "orders.json", "Where is order {}?", ANSWER)
    limits = {"max_request_bytes": 2**20, "max_running": 64, "drain_seconds": 120}
    with Server(tmp_path / "data", models["llava"], replicas=2, **KEYS, **limits) as server:
        the_http_surface_is_the_same(server, orders)
        batches_are_large_and_hanging_up_frees_them(server)
        a_task_posted_once_is_served_by_both(server, orders)
        a_killed_replica_fails_only_its_own_requests_and_its_job_moves(server, tmp_path)
        a_cancelled_job_has_no_trainer_left(server)
        a_new_replica_catches_up(server)
        rollbacks_and_deletions_reach_both_at_once(server)
        folder = nothing_is_exposed(server)
        sigterm_drains_and_leaves_no_process(server)
    assert not folder.exists()


def the_http_surface_is_the_same(server, orders):
    http, path = server.http, "/v1/chat/completions"
    assert http.get("/health").status_code == http.get("/").status_code == 200
    assert path in http.get("/openapi.json").json()["paths"]
    assert httpx.get(f"{server.url}/v1/models").status_code == 401
    assert http.post(path, content=b" " * (2**20 + 1)).status_code == 413
    assert http.post(path, json={"messages": 1}).json()["error"]["param"] == "messages"
    with pytest.raises(openai.NotFoundError, match="same:nothing"):
        server.ask("Hello", "same:nothing", stream=True)
    whole = server.answer("Hello")
    assert "".join(c.choices[0].delta.content for c in server.ask("Hello", stream=True)) == whole
    reply = server.openai.responses.create(
        model="same", input="Hello", temperature=0, max_output_tokens=12
    )
    assert reply.output_text == whole

    preview = http.post("/tasks/preview", files={"file": (orders.name, orders.read_bytes())})
    assert preview.json()["examples"] == 24
    refusal = http.post("/tasks", data={"name": "bad"}, files={"file": ("bad.json", b"[{}]")})
    assert refusal.json()["error"]["code"] == "invalid_dataset"
    assert "Traceback" not in refusal.text + server.log.read_text()


def batches_are_large_and_hanging_up_frees_them(server):
    messages = [{"role": "user", "content": "Hello"}]
    body = {"messages": messages, "n": 32, "max_tokens": 480, "ignore_eos": True}
    before = server.metric("vllm:request_success_total")
    for stream in (True, False):
        # Ray's default would admit ten of these, and hold the rest back.
        callers = [post_and_wait(server, body | {"stream": stream}) for _ in range(16)]
        eventually(lambda: answers_open(server) > 10 * 32)
        for caller in callers:
            caller.close()
        eventually(lambda: answers_open(server) == 0)
    assert server.metric("vllm:request_success_total") < before + 16 * 32


def a_task_posted_once_is_served_by_both(server, orders):
    job = server.learn("orders", orders)
    assert from_both(server) == {(f"same:orders@{job['checkpoint']}", ANSWER)}
    assert "same:orders" in [model.id for model in server.openai.models.list()]


def a_killed_replica_fails_only_its_own_requests_and_its_job_moves(server, tmp_path):
    slow = text_task(tmp_path / "slow.json", "Wait {}", "yes")
    server.post("slow", slow, QUICK | {"epochs": 1000}).raise_for_status()
    first_trainer = eventually(lambda: trainer(server))
    victim = first_trainer.parent()

    def outcome(stream):
        try:
            return sum(chunk.choices[0].finish_reason == "length" for chunk in stream)
        except openai.APIError as error:
            return error.code

    def begin(_):
        return server.ask("Hello", "same:base", n=8, stream=True, **LONG)

    before = by_replica(server, "same:requests_total")
    with ThreadPoolExecutor(8) as callers:
        streams = list(callers.map(begin, range(8)))
        victim.kill()
        eventually(lambda: not is_alive(victim))
        ((survivor, after),) = by_replica(server, "same:requests_total").items()
        assert set(callers.map(lambda _: server.answer(ORDER), range(16))) == {ANSWER}
    held, outcomes = 8 - (after - before[survivor]), Counter(map(outcome, streams))
    assert outcomes.keys() == {"unavailable", 8} and outcomes["unavailable"] <= held < 8
    assert server.http.get("/health").status_code == 200
    eventually(lambda: not is_alive(first_trainer))
    eventually(lambda: (server.job("slow")["progress"] or {}).get("loss"))
    assert server.metric("same:job_progress") > 0


def a_cancelled_job_has_no_trainer_left(server):
    running = eventually(lambda: trainer(server))
    assert server.http.post("/tasks/slow/cancel").json()["status"] == "cancelled"
    assert not is_alive(running)


def a_new_replica_catches_up(server):
    # This change comes too early for it to be told, and perhaps too late for it to read.
    first, learned = (checkpoint["id"] for checkpoint in checkpoints(server))
    activate(server, first)
    eventually(lambda: server.log.read_text().count("A replica is ready") == 3, 300)
    activate(server, learned)
    eventually(lambda: server.metric("same:replicas") == 2)
    assert from_both(server) == {(f"same:orders@{learned}", ANSWER)}


def rollbacks_and_deletions_reach_both_at_once(server):
    first, learned = (checkpoint["id"] for checkpoint in checkpoints(server))
    for checkpoint, model in ((first, "same:base"), (learned, f"same:orders@{learned}")):
        activate(server, checkpoint)
        assert server.active()["id"] == checkpoint
        assert {name for name, _ in from_both(server)} == {model}
    server.http.delete("/tasks/orders").raise_for_status()
    assert {name for name, _ in from_both(server)} == {"same:base"}
    assert {name for name, _ in from_both(server, f"same@{learned}")} == {"same:base"}


def nothing_is_exposed(server):
    """Returns the folder of Ray's own logs."""
    listening = [
        connection.laddr.ip.removeprefix("::ffff:")
        for process in descendants(server)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert len(listening) > 4 and all(map(is_loopback, listening)), listening

    raylet = next(process for process in descendants(server) if process.name() == "raylet")
    assert raylet.environ()["RAY_AUTH_MODE"] == "token"
    folder = Path(next(a for a in raylet.cmdline() if a.startswith("--temp_dir=")).split("=")[1])
    folder = folder.parent
    assert folder.stat().st_mode & 0o777 == 0o700
    logs = [server.log, *filter(Path.is_file, folder.rglob("*"))]
    # Replicas' lines arrive as they were written.
    lines = [line for line in server.log.read_text().splitlines() if "A replica is ready" in line]
    assert len({json.loads(line)["replica"] for line in lines}) == 3
    for secret in (*KEYS.values(), raylet.environ()["RAY_AUTH_TOKEN"], ORDER):
        assert [log for log in logs if secret.encode() in log.read_bytes()] == []
    return folder


def sigterm_drains_and_leaves_no_process(server):
    processes = descendants(server)
    stream = server.ask("Hello", "same:base", n=16, stream=True, **LONG)
    server.process.send_signal(signal.SIGTERM)
    assert sum(chunk.choices[0].finish_reason == "length" for chunk in stream) == 16
    assert server.process.wait(180) == 0
    eventually(lambda: not any(map(is_alive, processes)), 10)


def from_both(server, model="same"):
    """Each model and answer that came back, in asking until both replicas had answered."""
    before, seen = by_replica(server, "same:requests_total"), set()

    def both_have_answered():
        with ThreadPoolExecutor(4) as callers:
            replies = callers.map(lambda _: server.ask(ORDER, model), range(4))
        seen.update((reply.model, reply.choices[0].message.content) for reply in replies)
        now = by_replica(server, "same:requests_total")
        return sum(now[own] > before.get(own, 0) for own in now) == 2

    eventually(both_have_answered)
    return seen


def post_and_wait(server, body):
    content = json.dumps(body).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {server.key}"
    caller = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
    caller.sendall(f"{head}\r\ncontent-length: {len(content)}\r\n\r\n".encode() + content)
    return caller


def by_replica(server, *names):
    totals = {}
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            if sample.name in names:
                replica = sample.labels["replica"]
                totals[replica] = totals.get(replica, 0) + sample.value
    return totals


def answers_open(server):
    names = "vllm:num_requests_running", "vllm:num_requests_waiting"
    return sum(by_replica(server, *names).values())


def descendants(server):
    return list(filter(is_alive, psutil.Process(server.process.pid).children(recursive=True)))


def trainer(server):
    for process in descendants(server):
        with suppress(psutil.Error):
            if "--multiprocessing-fork" in process.cmdline():
                return process
    return None


def checkpoints(server):
    return server.http.get("/checkpoints").json()["data"]


def activate(server, checkpoint):
    server.http.post(f"/checkpoints/{checkpoint}/activate").raise_for_status()
