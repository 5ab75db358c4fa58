"""Both clients against a real server, through connections that really drop."""

import asyncio
import io
import pickle
import re
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

import same_client
from live import COLOUR_QUESTION, COLOURS, text_task
from same_client import AsyncClient, Client, TaskConfig
from tiny_models import picture

ORDER = [{"role": "user", "content": "Where is order 3?"}]
ENDLESS = TaskConfig(steps=10**7, by_name_only=True)
REPLY_LOST = ("down", 0)


def answer(status, *headers, body=""):
    lines = f"HTTP/1.1 {status} No", "connection: close", *headers, "", body
    return "\r\n".join(lines).encode()


def text_of(pieces):
    return "".join(piece.text for piece in pieces)


@pytest.fixture
def dataset(tmp_path):
    """Of several chunks."""
    path = text_task(tmp_path / "t.json", "{} says hello", "hello")
    path.write_text(path.read_text() + " " * 300_000)
    return path


@pytest.fixture
def name(server):
    yield (own := uuid.uuid4().hex)
    server.http.delete(f"/tasks/{own}")


def jobs_named(server, name):
    return [job["id"] for job in server.http.get("/tasks").json()["data"] if job["name"] == name]


def test_chat_previews_and_checkpoints(connect, dataset, tmp_path):
    client = connect()
    client.wait_until_ready(60)
    (photo := tmp_path / "p.png").write_bytes(picture(99, colour=COLOURS["blue"]).data)
    pieces = list(client.chat([{"role": "user", "content": [photo, COLOUR_QUESTION]}]))
    assert text_of(pieces) == "blue" and pieces[-1].finish_reason == "stop"
    assert pieces[0].model.startswith("same:colours@")

    sent = []
    assert client.preview(dataset, on_progress=sent.append).examples == 24
    assert sent == sorted(sent) and len(set(sent)) > 3 and sent[-1] == dataset.stat().st_size

    active = next(own for own in client.checkpoints() if own.active)
    assert client.activate(active.parent).tasks == ["colours"]
    assert client.activate(active.id) == active
    assert client.wait("orders") == client.job("orders") == client.jobs()[1]


def test_a_key_may_come_straight_from_its_file(connect, server):
    assert connect(key=f"{server.key}\n").jobs()


def test_errors_are_typed_and_not_tried_again(connect, relay, dataset):
    client, stranger = connect(), connect(key="wrong")
    for kind, status, call in [
        (same_client.NotFound, 404, lambda: client.job("../health")),
        (same_client.NotFound, 404, lambda: client.wait("nothing")),
        (same_client.Conflict, 409, lambda: client.cancel("orders")),
        (same_client.InvalidRequest, 400, lambda: client.learn("base", dataset)),
        (same_client.InvalidRequest, 400, lambda: list(client.chat(ORDER, n=0))),
        (same_client.Unauthorized, 401, stranger.jobs),
    ]:
        with pytest.raises(kind) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(copy, same_client.Refused) and copy.status == status
        assert str(copy) == caught.value.detail.message

    relay.faults.append(answer(404))  # a second try would reach the server, and succeed
    with pytest.raises(same_client.ClientError):
        connect().jobs()
    relay.faults += [answer(200, body="<html>")] * 2
    for call in (connect().jobs, lambda: connect().wait("orders")):
        with pytest.raises(same_client.WrongServer):
            call()


def test_an_upload_that_is_cut_off_makes_one_job(connect, relay, server, dataset, name):
    relay.faults += [("up", 100_000), REPLY_LOST]
    job = connect().learn(name, dataset, ENDLESS, idempotency_key=name)
    assert relay.connections == 3
    server.http.post(f"/tasks/{job.id}/cancel").raise_for_status()
    assert connect().learn(name, dataset, ENDLESS, idempotency_key=name).id == job.id
    assert jobs_named(server, name) == [job.id]


def test_following_a_job_across_a_dropped_connection(connect, relay, server, dataset, name):
    client = connect()
    relay.faults.append(REPLY_LOST)
    job = client.learn(name, dataset, ENDLESS)
    assert jobs_named(server, name) == [job.id]
    states = client.follow(name)
    assert next(states).status in ("queued", "running")

    relay.faults += [answer(502), ("down", 300)]
    relay.cut()
    # While it is away the job ends, and its name passes to another.
    server.http.post(f"/tasks/{job.id}/cancel").raise_for_status()
    later = server.post(name, dataset).raise_for_status().json()
    server.http.post(f"/tasks/{later['id']}/cancel").raise_for_status()
    *_, last = states
    assert (last.id, last.status) == (job.id, "cancelled") and not relay.faults

    assert client.retry(job.id).status == "queued"
    # A second deletion would report that there is no such task.
    relay.faults.append(REPLY_LOST)
    with pytest.raises(same_client.Unreachable):
        connect().delete(name)
    assert jobs_named(server, name) == []


def test_it_gives_up_on_a_server_that_stays_away(connect, relay):
    relay.faults += [REPLY_LOST] * 100
    with pytest.raises(same_client.Unreachable):
        connect(retries=1).jobs()
    assert relay.connections == 2
    with pytest.raises(same_client.Unreachable):
        connect().wait("orders", patience=0.2)


def test_retry_after_is_honoured(connect, relay):
    relay.faults.append(answer(429, "retry-after: 1"))
    client, start = connect(), time.monotonic()
    assert text_of(client.chat(ORDER)) == "on its way"
    assert time.monotonic() - start >= 1

    in_an_hour = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    relay.faults.append(answer(429, f"retry-after: {in_an_hour}"))
    with pytest.raises(same_client.Busy) as caught:
        connect().jobs()
    assert caught.value.retry_after == pytest.approx(3600, abs=300)


def test_half_an_answer_is_an_error_and_is_never_begun_again(connect, relay):
    stream = "content-type: text/event-stream"
    piece = 'data: {"model":"same","choices":[{"delta":{"content":"a\u2028b"}}]}\n\n'
    failure = 'data: {"error":{"message":"It broke.","type":"server_error"}}\n\n'
    for fault, kind in [
        (("down", 1000), same_client.Unreachable),
        (answer(200, stream, body=piece), same_client.Unreachable),
        (answer(200, stream, body=piece + failure), same_client.ServerError),
    ]:
        relay.faults.append(fault)
        pieces = connect().chat(ORDER)
        assert next(pieces).text
        with pytest.raises(kind):
            list(pieces)
    assert relay.connections == 3


def test_the_sync_client_works_inside_a_running_loop(server):
    async def as_in_a_notebook():
        with Client(server.url, server.key) as client:
            abandoned = client.chat(ORDER)
            next(abandoned)
            abandoned.close()
            return text_of(client.chat(ORDER)), client.wait("orders").status

    assert asyncio.run(as_in_a_notebook()) == ("on its way", "succeeded")


def test_the_async_client_reads_no_file_on_its_loop(server, dataset, tmp_path):
    readers, told = set(), set()

    class WatchedFile(io.FileIO):
        def read(self, size=-1):
            readers.add((Path(self.name).name, threading.current_thread()))
            return super().read(size)

    (tmp_path / "p.png").write_bytes(picture(99, colour=COLOURS["red"]).data)

    async def use():
        async with AsyncClient(server.url, server.key) as client:
            await client.preview(dataset, None, lambda sent: told.add(threading.current_thread()))
            message = {"role": "user", "content": [tmp_path / "p.png", COLOUR_QUESTION]}
            return [piece async for piece in client.chat([message])]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", lambda path, mode: WatchedFile(path))
        assert text_of(asyncio.run(use())) == "red"
    files, threads = zip(*readers, strict=True)
    assert set(files) == {"t.json", "p.png"}
    assert told == {threading.current_thread()} and not told.intersection(threads)


def test_both_clients_have_every_call():
    assert {n for n in dir(Client) if n[0] != "_"} == {n for n in dir(AsyncClient) if n[0] != "_"}


def test_the_manuals_examples_run_with_none_of_the_server_installed(server, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/client.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    chats = [code for code in examples if ".chat(" in code]
    (tmp_path / "photo.jpg").write_bytes(picture(1).data)
    blocked = ["same_server", "same_train", "same_kernels", "torch", "numpy"]
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n" + "\n".join(chats)
    ran = subprocess.run(
        [sys.executable, "-c", code.replace("http://127.0.0.1:8000", server.url)],
        cwd=tmp_path,
        capture_output=True,
    )
    assert len(chats) == 2 and ran.returncode == 0 and ran.stdout, ran.stderr
