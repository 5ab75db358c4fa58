"""A synchronous client. For all of the chat API's options, use OpenAI's own package."""

import base64
import io
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from same_client.errors import Refused, Unreachable
from same_client.hosts import is_loopback
from same_client.schemas import (
    ENDED,
    Checkpoint,
    CheckpointList,
    Deleted,
    ErrorBody,
    ErrorDetail,
    Job,
    JobList,
    Preview,
    TaskConfig,
)

DEFAULT_URL = "http://127.0.0.1:8000"
_UPLOAD_ATTEMPTS = 3

Shape = TypeVar("Shape", bound=BaseModel)
OnProgress = Callable[[int], object]  # is given the bytes sent so far


@dataclass(frozen=True)
class ChatPiece:
    model: str
    text: str
    finish_reason: str | None


def user_message(text: str, pictures: Sequence[Path] = ()) -> dict[str, Any]:
    urls = (f"data:image/*;base64,{base64.b64encode(p.read_bytes()).decode()}" for p in pictures)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


class Client:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {key}"} if key else {},
            # A large dataset is checked whole before the server answers.
            timeout=httpx.Timeout(3600, connect=10),
            transport=transport,
            # A proxy cannot reach this machine, and must not be shown its key.
            trust_env=not is_loopback(httpx.URL(url).host),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                with self._open("GET", "/health"):
                    return
            except Unreachable:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.25)

    def chat(
        self, messages: Sequence[Mapping[str, Any]], model: str = "same", **options: Any
    ) -> Iterator[ChatPiece]:
        body = {"model": model, "messages": messages, "stream": True} | options
        for chunk in self._events("POST", "/v1/chat/completions", json=body):
            for choice in chunk["choices"]:
                text = choice["delta"].get("content") or ""
                yield ChatPiece(chunk["model"], text, choice["finish_reason"])

    def learn(
        self,
        name: str,
        file: Path,
        config: TaskConfig | None = None,
        on_progress: OnProgress | None = None,
    ) -> Job:
        """Posts a dataset. An upload that is cut off is sent again, and never makes two jobs."""
        return self._upload(Job, "/tasks", {"name": name}, file, config, on_progress)

    def preview(
        self, file: Path, config: TaskConfig | None = None, on_progress: OnProgress | None = None
    ) -> Preview:
        return self._upload(Preview, "/tasks/preview", {}, file, config, on_progress)

    def follow(self, job: str, patience: float = 120) -> Iterator[Job]:
        """Each state of a job until it ends. Waits `patience` seconds for a server that drops."""
        while True:
            try:
                for fields in self._events("GET", f"/tasks/{_segment(job)}/events", timeout=60):
                    yield (state := Job.model_validate(fields))
                    if state.status in ENDED:
                        return
            except Unreachable:
                self.wait_until_ready(patience)
            time.sleep(0.25)

    def jobs(self) -> list[Job]:
        return self._call(JobList, "GET", "/tasks").data

    def job(self, job: str) -> Job:
        return self._call(Job, "GET", f"/tasks/{_segment(job)}")

    def cancel(self, job: str) -> Job:
        return self._call(Job, "POST", f"/tasks/{_segment(job)}/cancel")

    def retry(self, job: str) -> Job:
        return self._call(Job, "POST", f"/tasks/{_segment(job)}/retry")

    def delete(self, task: str) -> Deleted:
        return self._call(Deleted, "DELETE", f"/tasks/{_segment(task)}")

    def checkpoints(self) -> list[Checkpoint]:
        return self._call(CheckpointList, "GET", "/checkpoints").data

    def activate(self, checkpoint: str) -> Checkpoint:
        return self._call(Checkpoint, "POST", f"/checkpoints/{_segment(checkpoint)}/activate")

    def _upload(
        self,
        shape: type[Shape],
        path: str,
        fields: dict[str, str],
        file: Path,
        config: TaskConfig | None,
        on_progress: OnProgress | None,
    ) -> Shape:
        fields = fields | {"config": config.model_dump_json(exclude_unset=True) if config else ""}
        headers = {"idempotency-key": uuid.uuid4().hex}

        def attempt() -> Shape:
            with _CountedFile(file, on_progress) as content:
                files = {"file": (file.name, content)}
                return self._call(shape, "POST", path, data=fields, files=files, headers=headers)

        for pause in range(1, _UPLOAD_ATTEMPTS):
            try:
                return attempt()
            except Unreachable:
                time.sleep(pause)
        return attempt()

    def _call(self, shape: type[Shape], method: str, path: str, **request: Any) -> Shape:
        with self._open(method, path, **request) as response:
            try:
                return shape.model_validate_json(response.read())
            except ValidationError as error:
                raise Unreachable(f"What answers at {response.url} is not same-serve.") from error

    def _events(self, method: str, path: str, **request: Any) -> Iterator[dict[str, Any]]:
        with self._open(method, path, **request) as response:
            # Not iter_lines, which also breaks at Unicode's line separators inside JSON strings.
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        fields = json.loads(line.removeprefix(b"data: "))
                        if isinstance(fields.get("error"), dict):
                            raise Refused(None, ErrorBody.model_validate(fields).error)
                        yield fields

    @contextmanager
    def _open(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    raise Refused(response.status_code, _detail(response))
                yield response
        except httpx.TransportError as error:
            raise Unreachable(f"No answer from {self._http.base_url} ({error}).") from error


class _CountedFile(io.FileIO):
    def __init__(self, path: Path, on_progress: OnProgress | None) -> None:
        super().__init__(path)
        self._on_progress = on_progress

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self._on_progress:
            self._on_progress(self.tell())
        return data


def _detail(response: httpx.Response) -> ErrorDetail:
    try:
        return ErrorBody.model_validate_json(response.read()).error
    except ValidationError:
        message = f"{response.url} answered {response.status_code} {response.reason_phrase}."
        return ErrorDetail(message=message, type="unknown")


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")
