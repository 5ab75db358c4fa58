"""Runs jobs one at a time, in order, and survives being killed at any point."""

import asyncio
import logging
from asyncio import to_thread
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from same_client.schemas import ENDED, Job, Progress
from same_server.host import Host
from same_server.jobs.intake import as_succeeded
from same_server.jobs.process import TrainerDied
from same_server.jobs.table import JobTable
from same_server.jobs.trainer import Failure, explain
from same_train.checkpoints.files import publish
from same_train.errors import Conflict, NotFound

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_SWEEP_SECONDS = 60
_RETRY_SECONDS = 2


class JobQueue:
    def __init__(self, host: Host) -> None:
        settings = host.settings
        self.running: Job | None = None  # its progress is kept here, not in the table
        self._table = JobTable(settings.data_dir)
        self._uploads = settings.data_dir / "uploads"
        self._uploads.mkdir(mode=0o700, exist_ok=True)
        self._keep = timedelta(hours=settings.keep_failed_hours)
        self._store, self._host = host.store, host
        self._training: asyncio.Task[Failure | None] | None = None
        # Held for every change of a job's status.
        self._changes = asyncio.Condition()

    async def all(self) -> list[Job]:
        return [self._live(job) for job in await to_thread(self._table.all)]

    async def find(self, reference: str) -> Job:
        return self._live(await to_thread(self._table.find, reference))

    async def earlier(self, name: str, key: str | None, digest: str) -> Job | None:
        """The job that this very upload has already made. If none has, `name` must be idle."""
        if key and (found := await to_thread(self._table.by_key, key)):
            if found[1] != digest:
                raise Conflict("This Idempotency-Key was already used for a different upload.")
            return await self.find(found[0])
        for job in await self.all():
            if job.name == name and job.status not in ENDED:
                raise Conflict(f"Job {job.id} is already learning '{name}'.", param="name")
        return None

    async def add(self, job: Job, dataset: Path, key: str | None, digest: str) -> Job:
        async with self._changes:
            if same := await self.earlier(job.name, key, digest):
                return same
            await to_thread(publish, dataset, self._upload(job))
            await to_thread(self._table.add, job, key, digest)
            self._changes.notify_all()
        return job

    async def cancel(self, reference: str) -> Job:
        async with self._changes:
            job = await self.find(reference)
            if job.status in ENDED and job.status != "cancelled":
                raise Conflict(f"Job {job.id} has already ended: it {_ending(job)}.")
            await self._stop(job)
        return await self.find(job.id)

    async def retry(self, reference: str) -> Job:
        async with self._changes:
            job = await self.find(reference)
            if job.status not in ENDED or not self._upload(job).exists():
                raise Conflict(f"Job {job.id} has no upload waiting to be retried. Post it again.")
            await self.earlier(job.name, None, "")
            return await self._save(job, status="queued", started=None, ended=None, error=None)

    async def delete(self, reference: str) -> str:
        """Removes a task with its jobs and their uploads, and returns its name."""
        async with self._changes:
            name = reference
            with suppress(NotFound):
                name = (await self.find(reference)).name
            jobs = [job for job in await self.all() if job.name == name]
            for job in jobs:
                await self._stop(await self.find(job.id))
                # Before any write, so that deleting can free a full disk.
                await to_thread(self._upload(job).unlink, missing_ok=True)
            if not await to_thread(self._store.delete_task, name) and not jobs:
                raise NotFound(f"There is no job or task {reference[:100]!r}.")
            for job in jobs:
                await to_thread(self._table.remove, job)
        await self._host.refresh()
        return name

    async def work(self) -> None:
        """Until cancelled. The job that is then running runs again at the next start."""
        while True:
            try:
                await self._run(await self._next())
            except Exception:
                logger.exception("The job queue could not record a change. Trying again.")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _next(self) -> Job:
        async with self._changes:
            while True:
                jobs = await to_thread(self._table.all)
                await to_thread(self._sweep, jobs)
                # One that is already marked as running was cut off, and goes first.
                for status in ("running", "queued"):
                    for job in jobs:
                        if job.status == status:
                            job = await self._save(job, status="running", started=_now())
                            self.running = job.model_copy()
                            self._training = asyncio.create_task(self._train(job))
                            return job
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SWEEP_SECONDS):
                        await self._changes.wait()

    async def _run(self, job: Job) -> None:
        training = self._training
        assert training
        try:
            await asyncio.wait([training])
        finally:
            _cancel_once(training)
            await asyncio.wait([training])
        failure = Failure("cancelled", "") if training.cancelled() else training.result()
        # With a full disk, say, the ending is recorded once there is room.
        while not await self._record(job, failure):
            await asyncio.sleep(_RETRY_SECONDS)

    async def _train(self, job: Job) -> Failure | None:
        def notify(progress: Progress) -> None:
            self.running = job.model_copy(update={"progress": progress})

        for _ in range(_ATTEMPTS):
            try:
                if await to_thread(as_succeeded, job, self._store):
                    return None
                notify(Progress(stage="starting the trainer"))
                return await self._host.train(job, self._upload(job), notify)
            except TrainerDied as error:
                ending = f"The trainer {error}"
                logger.error("%s.", ending, extra={"fields": {"job": job.id}})
            except Exception as error:
                logger.exception("The trainer did not start.")
                return Failure("failed", explain(error))
        return Failure("failed", f"{ending}, {_ATTEMPTS} times in a row. Is memory running out?")

    async def _record(self, job: Job, failure: Failure | None) -> bool:
        async with self._changes:
            try:
                # The swap comes first: whoever sees that the job succeeded can use its task.
                await self._host.refresh()
            except Exception:
                logger.exception("The new checkpoint could not be served.")
            try:
                ended = await to_thread(as_succeeded, job, self._store)
                if ended is None:
                    failure = failure or Failure("failed", "Its task was deleted meanwhile.")
                    update = {"status": failure.status, "error": failure.reason or None}
                    ended = job.model_copy(update=update | {"ended": _now()})
                self.running = ended
                await self._save(ended)
            except Exception:
                logger.exception("The end of a job could not be recorded.")
                return False
            self.running = self._training = None
        fields = {"job": job.id, "task": job.name, "status": ended.status}
        logger.info("A job ended.", extra={"fields": fields})
        return True

    async def _stop(self, job: Job) -> None:
        if self._training and self.running and self.running.id == job.id:
            training = self._training
            _cancel_once(training)
            await self._changes.wait_for(lambda: self._training is not training)
        elif job.status not in ENDED:
            await self._save(job, status="cancelled", ended=_now())

    async def _save(self, job: Job, **changes: Any) -> Job:
        job = job.model_copy(update=changes)
        await to_thread(self._table.update, job)
        self._changes.notify_all()
        return job

    def _sweep(self, jobs: list[Job]) -> None:
        """Deletes training data as soon as its job succeeds, and otherwise after a while."""
        kept = {
            self._upload(job)
            for job in jobs
            if job.status != "succeeded" and (not job.ended or _now() - job.ended < self._keep)
        }
        for path in set(self._uploads.iterdir()) - kept:
            path.unlink()

    def _live(self, job: Job) -> Job:
        running = self.running
        return running if running and running.id == job.id else job

    def _upload(self, job: Job) -> Path:
        return self._uploads / f"{job.id}.sqlite"


def _cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancellation would cut its clean-up short."""
    if not task.cancelling():
        task.cancel()


def _ending(job: Job) -> str:
    return "was rejected" if job.status == "rejected" else job.status


def _now() -> datetime:
    return datetime.now(UTC)
