import asyncio
import inspect
import shutil
import socket
import threading
from collections import deque
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest

from live import Server
from same_client import AsyncClient, Client

STORED = Path(__file__).parent.parent / "server/format_1"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """It has learned `colours` and `orders`."""
    data_dir = shutil.copytree(STORED / "data", tmp_path_factory.mktemp("client") / "data")
    with Server(data_dir, STORED / "model") as running:
        yield running


class Relay:
    """A TCP relay in front of the server. Each new connection takes the next of `faults`.

    A fault is ("up", n) or ("down", n), to hang up once n bytes have gone that way, or the bytes
    of an answer to give in the server's place.
    """

    def __init__(self, url):
        self.faults, self.connections, self._sockets = deque(), 0, []
        self._server = "127.0.0.1", httpx.URL(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        _in_background(self._accept)

    def cut(self):
        _hang_up(*self._sockets)

    def close(self):
        _hang_up(self._listener, *self._sockets)
        for own in (self._listener, *self._sockets):
            own.close()

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            self._sockets.append(near)
            self.connections += 1
            fault = self.faults.popleft() if self.faults else (None, 0)
            if isinstance(fault, bytes):
                _in_background(_answer, near, fault)
                continue
            self._sockets.append(far := socket.create_connection(self._server))
            for way, ends in {"up": (near, far), "down": (far, near)}.items():
                _in_background(_pass_on, *ends, fault[1] if way == fault[0] else 2**40)


def _in_background(work, *arguments):
    def run():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


def _answer(near, content):
    near.recv(2**16)
    near.sendall(content)
    near.shutdown(socket.SHUT_WR)
    while near.recv(2**16):
        pass


def _pass_on(source, target, allowed):
    while allowed >= 0 and (data := source.recv(2**16)):
        target.sendall(data[:allowed])
        allowed -= len(data)
    _hang_up(source, target)


def _hang_up(*sockets):
    for own in sockets:
        with suppress(OSError):
            own.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(server):
    with closing(Relay(server.url)) as own:
        yield own


class OnALoop:
    """Runs an AsyncClient on a real event loop a call at a time, so one test suits both clients."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        def call(*arguments, **options):
            work = getattr(self._client, name)(*arguments, **options)
            return self._items(work) if inspect.isasyncgen(work) else self._runner.run(work)

        return call

    def _items(self, items):
        async def one():
            return await anext(items, None)

        return iter(lambda: self._runner.run(one()), None)


@pytest.fixture(params=["sync", "async"])
def connect(request, server, relay):
    """Makes a client of each kind, which reaches the server through the relay."""
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def make(key=server.key, **options):
            if request.param == "sync":
                return stack.enter_context(Client(relay.url, key, **options))
            client = OnALoop(AsyncClient(relay.url, key, **options), runner)
            return stack.enter_context(closing(client))

        yield make
