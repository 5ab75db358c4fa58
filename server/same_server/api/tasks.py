"""Posting datasets, and following and removing the jobs that they make."""

import asyncio
import hashlib
import shutil
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Form, Header, Request, Response, UploadFile
from pydantic import ValidationError

from same_client.schemas import ENDED, Deleted, Job, JobList, Preview, TaskConfig, TaskName
from same_server.api.errors import invalid
from same_server.api.transport import STREAMS, EventStream, TheService, event, until_hangup
from same_server.host import slowly
from same_server.jobs.intake import new_job
from same_server.service import Service
from same_train.checkpoints.files import digest_of
from same_train.datasets.importing import Summary

router = APIRouter(prefix="/tasks", tags=["tasks"])

_POLL_SECONDS = 0.25
_HEARTBEAT_POLLS = 40

Config = Annotated[str | None, Form(description="A TaskConfig, as JSON.")]


@router.post("", status_code=202)
async def post_task(
    request: Request,
    service: TheService,
    name: Annotated[TaskName, Form()],
    file: UploadFile,
    config: Config = None,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Job:
    """Checks the whole dataset, then queues a job to learn it."""
    options, key = _options(config), idempotency_key or None
    async with _stored(service, file) as source:
        content = await slowly(digest_of, source) if key else ""
        digest = hashlib.sha256(f"{name} {options} {content}".encode()).hexdigest()
        if job := await service.jobs.earlier(name, key, digest):
            return job
        continues = await asyncio.to_thread(service.store.has_task, name)
        # Whoever hangs up during the check has changed their mind, or will post again.
        checking = _checked(service, file, source, continues)
        checked, summary = await until_hangup(request.receive, checking)
        job = new_job(name, options, summary, continues)
        return await service.jobs.add(job, checked, key, digest)


@router.post("/preview")
async def preview_task(
    service: TheService,
    file: UploadFile,
    config: Config = None,
    name: Annotated[TaskName | None, Form()] = None,
) -> Preview:
    """Checks a dataset as `POST /tasks` does, and learns nothing."""
    options = _options(config)
    continues = await asyncio.to_thread(service.store.has_task, name or "")
    async with _stored(service, file) as source:
        checked, summary = await _checked(service, file, source, continues)
        return await service.host.preview(checked, summary, options, continues)


@router.get("")
async def list_jobs(service: TheService) -> JobList:
    return JobList(data=await service.jobs.all())


@router.get("/{id}")
async def get_job(service: TheService, id: str) -> Job:
    """`id` may also be a task's name, for its latest job."""
    return await service.jobs.find(id)


@router.get("/{id}/events", response_class=Response, responses=STREAMS)
async def follow_job(service: TheService, id: str) -> EventStream:
    """The whole job as an event, now and at each change, until it ends."""

    async def events() -> AsyncGenerator[bytes, None]:
        job, quiet = await service.jobs.find(id), 0
        yield event(job)
        while job.status not in ENDED and not service.closing:
            await asyncio.sleep(_POLL_SECONDS)
            before, job, quiet = job, await service.jobs.find(job.id), quiet + 1
            if job != before or quiet % _HEARTBEAT_POLLS == 0:
                yield event(job)

    return EventStream(events())


@router.post("/{id}/cancel")
async def cancel_job(service: TheService, id: str) -> Job:
    return await service.jobs.cancel(id)


@router.post("/{id}/retry", status_code=202)
async def retry_job(service: TheService, id: str) -> Job:
    """Queues a job that did not succeed again, while its upload is kept."""
    return await service.jobs.retry(id)


@router.delete("/{id}")
async def delete_task(service: TheService, id: str) -> Deleted:
    """Removes the whole task, given a job's id or the task's name, from every checkpoint."""
    return Deleted(name=await service.jobs.delete(id))


def _options(config: str | None) -> TaskConfig:
    try:
        return TaskConfig.model_validate_json(config or "{}")
    except ValidationError as error:
        raise invalid(error.errors(), within="config") from error


@asynccontextmanager
async def _stored(service: Service, file: UploadFile) -> AsyncIterator[Path]:
    with ExitStack() as stack:
        try:
            source = stack.enter_context(service.store.scratch()) / "upload"
            with source.open("wb") as copy:
                await slowly(shutil.copyfileobj, file.file, copy)
            await file.close()
            yield source
        finally:
            await asyncio.to_thread(stack.close)


async def _checked(
    service: Service, file: UploadFile, source: Path, continues: bool
) -> tuple[Path, Summary]:
    checked, name = source.with_name("examples"), file.filename or "upload"
    return checked, await service.host.check(source, checked, name, continues)
