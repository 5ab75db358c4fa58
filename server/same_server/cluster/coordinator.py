"""The model as the coordinator sees it. Ray Serve chooses the replica for every call."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from same_client.schemas import Job, Preview, Progress, TaskConfig
from same_server.api.transport import EventStream, until_hangup
from same_server.cluster.messages import Part, Relayed, training_lock
from same_server.jobs.process import TrainerDied
from same_server.jobs.trainer import Failure
from same_server.logs import request_id
from same_server.settings import Settings
from same_train.checkpoints.manifest import Manifest
from same_train.checkpoints.store import Pointer, Store
from same_train.datasets.importing import Summary
from same_train.errors import Overloaded, SameError, Unavailable

_SWAP_SECONDS = 120
_STATUS_SECONDS = 20
_RETRY_SECONDS = 5
# Each part of a stream costs this process a message of Ray's. With many streams open, tokens
# travel in groups, so that the parts of all of them stay near this rate.
_PARTS_A_SECOND = 500
_LONGEST_PAUSE = 0.5


class _ReplicaLost(Unavailable):
    pass


class Replicas:
    """A `Host`."""

    def __init__(self, settings: Settings, handle: DeploymentHandle) -> None:
        self.settings = settings
        self.store = Store(settings.data_dir, settings.keep_checkpoints)
        self._handle, self._streams = handle, handle.options(stream=True)
        self._pointer, self._changes, self._changing = Pointer(), 0, asyncio.Lock()
        self._open_requests = 0

    @property
    def active(self) -> str | None:
        return self._pointer.active

    async def start(self) -> None:
        await self.refresh()

    async def close(self) -> None:
        """`deployed` stops the replicas."""

    async def refresh(self, even_if_unchanged: bool = False) -> None:
        """Replicas load a change while they go on answering. Then every request insists on it."""
        async with self._changing:
            pointer = await asyncio.to_thread(self.store.pointer)
            if pointer == self._pointer and not even_if_unchanged:
                return
            with suppress(TimeoutError):
                results = await self._call_all(_SWAP_SECONDS, "call", "refresh")
                if results and all(isinstance(result, SameError) for result in results):
                    raise results[0]
            self._pointer, self._changes = pointer, self._changes + 1

    async def activate(self, prefix: str) -> tuple[str, Manifest]:
        activated = await self._call("activate", prefix)
        # Two activations at once can leave the pointer where it was, and a replica elsewhere.
        await self.refresh(even_if_unchanged=True)
        return activated

    async def check(self, source: Path, checked: Path, upload: str, continues: bool) -> Summary:
        return await self._call("check", source, checked, upload, continues)

    async def preview(
        self, checked: Path, summary: Summary, config: TaskConfig, continues: bool
    ) -> Preview:
        return await self._call("preview", checked, summary, config, continues)

    async def train(
        self, job: Job, dataset: Path, notify: Callable[[Progress], None]
    ) -> Failure | None:
        try:
            async with aclosing(self._stream("train", job, dataset)) as reports:
                while isinstance(report := await anext(reports), Progress):
                    notify(report)
        except _ReplicaLost:
            raise TrainerDied("died with its replica") from None
        finally:
            # Ray confirms no cancellation, and a trainer that lived on could still commit.
            async with training_lock(self.settings.data_dir):
                pass
        if isinstance(report, TrainerDied):
            raise report
        return report

    async def check_health(self) -> None:
        with _as_own_errors():
            await asyncio.wait_for(self._call("check_health"), _STATUS_SECONDS)

    async def collector(self) -> Collector:
        with _as_own_errors():
            results = await self._call_all(_STATUS_SECONDS, "metrics")
        return _ByReplica(dict(own for own in results if not isinstance(own, Exception)))

    async def relay(self, request: Request) -> Response:
        """Has a replica answer a request to /v1/."""
        parts = self._parts(request.method, request.scope["path"], await request.body())
        first = await until_hangup(request.receive, anext(parts))
        if first.last:
            await anext(parts, None)
            return Response(first.body, first.status, first.headers)

        async def events() -> AsyncGenerator[bytes, None]:
            async with aclosing(parts):
                yield first.body
                async for part in parts:
                    yield part.body

        return EventStream(events())

    async def _parts(self, method: str, path: str, body: bytes) -> AsyncGenerator[Part, None]:
        pause = min(self._open_requests / _PARTS_A_SECOND, _LONGEST_PAUSE)
        relayed = Relayed(method, path, body, request_id.get(), self._changes, pause)
        self._open_requests += 1
        try:
            async with aclosing(self._stream("answer", relayed)) as parts:
                async for part in parts:
                    yield part
        finally:
            self._open_requests -= 1

    async def _stream(self, method: str, *arguments: object) -> AsyncGenerator[Any, None]:
        """Closing it stops the replica's work."""
        response = getattr(self._streams, method).remote(*arguments)
        try:
            with _as_own_errors():
                async for item in response:
                    yield item
        except BaseException:
            response.cancel()
            raise

    async def _call(self, method: str, *arguments: object) -> Any:
        with _as_own_errors():
            result = await self._handle.call.remote(method, *arguments)
        if isinstance(result, SameError):
            raise result
        return result

    async def _call_all(self, seconds: float, method: str, *arguments: object) -> list[Any]:
        """Each running replica's result, or its error."""
        try:
            async with asyncio.timeout(seconds):
                responses = self._handle.broadcast(method, *arguments)
                return await responses.results_async(return_exceptions=True)
        except DeploymentUnavailableError:
            return []


@contextmanager
def _as_own_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        raise error.cause from error  # Ray's own message is a traceback
    except RayActorError:
        raise _ReplicaLost("The replica that had this request has stopped. Try again.") from None
    except (DeploymentUnavailableError, TimeoutError):
        raise Unavailable("The replicas do not answer. The server's log says why.") from None
    except BackPressureError:
        raise Overloaded(_RETRY_SECONDS) from None


@dataclass(frozen=True)
class _ByReplica(Collector):
    families: dict[str, list[Metric]]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("same:replicas", "Replicas that answer.", len(self.families))
        merged: dict[str, Metric] = {}
        for replica, families in self.families.items():
            for own in families:
                whole = merged.setdefault(own.name, Metric(own.name, own.documentation, own.type))
                for sample in own.samples:
                    whole.add_sample(
                        sample.name, sample.labels | {"replica": replica}, sample.value
                    )
        yield from merged.values()
