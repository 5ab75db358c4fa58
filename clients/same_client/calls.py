"""Every call, written once over a link. For all of the chat API's options, use OpenAI's package."""

import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from same_client.errors import ClientError, Unreachable
from same_client.exchange import Shape, call, events, may_pass, pause_after, retrying
from same_client.links import Link
from same_client.messages import ChatPiece, Chunk, spelled_out
from same_client.schemas import (
    ENDED,
    Checkpoint,
    CheckpointList,
    Deleted,
    Job,
    JobList,
    Preview,
    TaskConfig,
)

OnProgress = Callable[[int], object]  # is given the bytes sent so far

# The server repeats a job's state every 10 s, so a long silence is a dead connection.
_SILENCE = httpx.Timeout(60, connect=10)
_POLL_SECONDS = 0.25


class _Health(BaseModel):
    status: str


class Calls:
    """Wherever a call takes a job's id, a task's name stands for its latest job."""

    def __init__(self, link: Link, retries: int) -> None:
        self._link, self._retries, self._request = link, retries, link.http.build_request

    async def close(self) -> None:
        await self._link.close()

    async def wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                await call(self._link, _Health, self._request("GET", "/health", timeout=10))
                return
            except ClientError as error:
                if not may_pass(error) or time.monotonic() >= deadline:
                    raise
            await self._link.sleep(_POLL_SECONDS)

    async def chat(
        self, /, messages: Sequence[Mapping[str, Any]], model: str = "same", **options: Any
    ) -> AsyncGenerator[ChatPiece, None]:
        """Streams an answer. A part of a message's content may be a string or a picture's path."""

        def prepare() -> httpx.Request:
            body = {"model": model, "messages": list(map(spelled_out, messages)), **options}
            return self._request("POST", "/v1/chat/completions", json=body | {"stream": True})

        async def begin() -> tuple[AsyncGenerator[Chunk, None], Chunk | None]:
            chunks = events(self._link, Chunk, request)
            return chunks, await anext(chunks, None)

        request, finished = await self._link.on_disk(prepare), 0
        # Only the start is tried again: a second answer need not begin as the first did.
        chunks, chunk = await retrying(self._link, self._retries, begin)
        async with aclosing(chunks):
            while chunk:
                for piece in chunk.pieces():
                    finished += piece.finish_reason is not None
                    yield piece
                chunk = await anext(chunks, None)
        if finished < (options.get("n") or 1):
            raise Unreachable("The connection closed before the answer was finished.")

    async def learn(
        self,
        name: str,
        file: Path | str,
        config: TaskConfig | None = None,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Posts a dataset. An upload that is cut off is sent again, and never makes two jobs.

        With an `idempotency_key` of your own, neither does calling this again.
        """
        headers = {"idempotency-key": idempotency_key or uuid.uuid4().hex}
        return await self._upload(Job, "/tasks", {"name": name}, headers, file, config, on_progress)

    async def preview(
        self,
        file: Path | str,
        config: TaskConfig | None = None,
        on_progress: OnProgress | None = None,
        name: str | None = None,
    ) -> Preview:
        """With the `name` of a task that is there, the dataset is checked as more of that task."""
        fields = {"name": name} if name else {}
        return await self._upload(Preview, "/tasks/preview", fields, {}, file, config, on_progress)

    async def follow(self, job: str, patience: float = 120) -> AsyncGenerator[Job, None]:
        """Each new state of a job until it ends. Waits `patience` s for a server that drops."""
        last, deadline, failures = None, 0.0, count()
        while True:
            # By its id once that is known, since the name may pass to a later job meanwhile.
            path = f"/tasks/{_segment(last.id if last else job)}/events"
            request = self._request("GET", path, timeout=_SILENCE)
            try:
                async with aclosing(events(self._link, Job, request)) as states:
                    async for state in states:
                        failures = count()
                        if state != last:
                            yield (last := state)
                        if state.status in ENDED:
                            return
                raise Unreachable("The connection closed before the job had ended.")
            except ClientError as error:
                if not (earlier := next(failures)):
                    deadline = time.monotonic() + patience
                left = deadline - time.monotonic()
                if not may_pass(error) or left <= 0:
                    raise
                await self._link.sleep(min(pause_after(error, earlier), left))

    async def wait(self, job: str, patience: float = 120) -> Job:
        """The job once it has ended, whether or not it succeeded."""
        async for state in self.follow(job, patience):
            last = state
        return last

    async def jobs(self) -> list[Job]:
        return (await self._call(JobList, "GET", "/tasks")).data

    async def job(self, job: str) -> Job:
        return await self._call(Job, "GET", f"/tasks/{_segment(job)}")

    async def cancel(self, job: str) -> Job:
        return await self._call(Job, "POST", f"/tasks/{_segment(job)}/cancel")

    async def retry(self, job: str) -> Job:
        return await self._call(Job, "POST", f"/tasks/{_segment(job)}/retry", repeatable=False)

    async def delete(self, task: str) -> Deleted:
        return await self._call(Deleted, "DELETE", f"/tasks/{_segment(task)}", repeatable=False)

    async def checkpoints(self) -> list[Checkpoint]:
        return (await self._call(CheckpointList, "GET", "/checkpoints")).data

    async def activate(self, checkpoint: str) -> Checkpoint:
        return await self._call(Checkpoint, "POST", f"/checkpoints/{_segment(checkpoint)}/activate")

    async def _call(
        self, shape: type[Shape], method: str, path: str, repeatable: bool = True
    ) -> Shape:
        request = self._request(method, path)
        return await retrying(
            self._link, self._retries, lambda: call(self._link, shape, request), repeatable
        )

    async def _upload(
        self,
        shape: type[Shape],
        path: str,
        fields: dict[str, str],
        headers: dict[str, str],
        file: Path | str,
        config: TaskConfig | None,
        on_progress: OnProgress | None,
    ) -> Shape:
        fields = fields | {"config": config.model_dump_json(exclude_unset=True) if config else ""}
        source = Path(file)

        async def attempt() -> Shape:
            with await self._link.on_disk(lambda: source.open("rb")) as content:
                files = {"file": (source.name, content, "application/octet-stream")}
                request = self._request("POST", path, data=fields, files=files, headers=headers)
                assert isinstance(request.stream, httpx.SyncByteStream)
                request.stream = self._link.file_body(
                    iter(request.stream), lambda: on_progress and on_progress(content.tell())
                )
                return await call(self._link, shape, request)

        return await retrying(self._link, self._retries, attempt)


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")
