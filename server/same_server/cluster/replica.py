"""One engine, as Ray Serve runs it. Only the coordinator calls it."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from prometheus_client.core import Metric
from ray import serve
from ray.serve._private import replica as serve_replica
from starlette.datastructures import Headers
from starlette.types import Message

from same_client.schemas import Job
from same_server.api.app import create_replica_app
from same_server.cluster.connection import check_shared
from same_server.cluster.messages import Part, Relayed, training_lock
from same_server.host import ModelHost
from same_server.jobs.process import TrainerDied
from same_server.logs import configure_logs, request_id
from same_server.settings import Settings
from same_train.errors import SameError

logger = logging.getLogger(__name__)

Put = Callable[[Any], None]

_PROGRESS_SECONDS = 0.1


class Replica:
    async def __init__(self, settings: Settings, scratch: Path) -> None:  # type: ignore[misc]
        self._id = serve.get_replica_context().replica_id.unique_id
        configure_logs(replica=self._id)
        check_shared(scratch)
        _listen_on_own_address()
        self._host = ModelHost(settings)
        self._app = create_replica_app(self._host)
        self._changes = -1
        await self._host.start()
        logger.info("A replica is ready.", extra={"fields": {"pid": os.getpid()}})

    async def check_health(self) -> None:
        """Ray Serve replaces a replica for which this raises."""
        await self._host.check_health()

    async def call(self, method: str, *arguments: Any) -> Any:
        """A method of the host. Refusals are returned: Ray would log them, with the user's text."""
        try:
            return await getattr(self._host, method)(*arguments)
        except SameError as error:
            return error

    async def metrics(self) -> tuple[str, list[Metric]]:
        return self._id, list((await self._host.collector()).collect())

    async def answer(self, request: Relayed) -> AsyncIterator[Part]:
        request_id.set(request.request_id)
        # It has missed a change, since it was starting or out of reach.
        if request.changes > self._changes:
            await self._host.refresh()
            self._changes = max(self._changes, request.changes)
        start: Message = {}
        async for sent in _in_batches(lambda put: self._respond(request, put), request.pause):
            start = start or sent.pop(0)
            if sent:
                body = b"".join(message["body"] for message in sent)
                headers = dict(Headers(raw=start["headers"]))
                yield Part(start["status"], headers, body, last=not sent[-1].get("more_body"))

    async def train(self, job: Job, dataset: Path) -> AsyncIterator[Any]:
        """Yields progress, and last of all what `Host.train` returned, or TrainerDied."""

        async def run(put: Put) -> None:
            async with training_lock(self._host.settings.data_dir):
                try:
                    put(await self._host.train(job, dataset, put))
                except TrainerDied as error:
                    put(error)

        async for reports in _in_batches(run, _PROGRESS_SECONDS):
            yield reports[-1]

    async def _respond(self, request: Relayed, put: Put) -> None:
        # After the body it stays empty. A hang-up arrives as a cancellation.
        incoming = asyncio.Queue[Message]()
        incoming.put_nowait({"type": "http.request", "body": request.body})

        async def send(message: Message) -> None:
            put(message)

        scope = {"type": "http", "method": request.method, "path": request.path}
        # The application raises an error again once it has logged it and answered with it.
        with suppress(Exception):
            await self._app(scope | {"headers": [], "query_string": b""}, incoming.get, send)


async def _in_batches(
    work: Callable[[Put], Coroutine[Any, Any, None]], pause: float
) -> AsyncIterator[list[Any]]:
    """What `work` puts, at most once a `pause`. The first and the last batch wait for nothing."""
    batch: list[Any] = []
    ready = asyncio.Event()

    def put(item: Any) -> None:
        batch.append(item)
        ready.set()

    working = asyncio.create_task(work(put))
    working.add_done_callback(lambda _: ready.set())
    try:
        while batch or not working.done():
            await ready.wait()
            ready.clear()
            taken, batch = batch, []
            if taken:
                yield taken
            await asyncio.wait([working], timeout=pause)
        working.result()
    finally:
        working.cancel()


def _listen_on_own_address() -> None:
    """Ray Serve is about to open a gRPC port on every interface, even in a loopback cluster."""
    bind, own = serve_replica.add_port_to_grpc_server, ray.util.get_node_ip_address()
    address = f"[{own}]:0" if ":" in own else f"{own}:0"
    serve_replica.add_port_to_grpc_server = lambda server, _: bind(server, address)
