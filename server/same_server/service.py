"""What a data directory has only one of, however many engines serve it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from same_server.host import Host
from same_server.job_queue import JobQueue
from same_server.keys import Keys

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class Service:
    def __init__(self, host: Host) -> None:
        self.host, self.settings, self.store = host, host.settings, host.store
        self.keys = Keys.of(self.settings)
        self.jobs = JobQueue(host)
        self.closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.host.start()
        background = [asyncio.create_task(work) for work in (self._watch(), self.jobs.work())]
        try:
            yield
        finally:
            for task in background:
                task.cancel()
            await asyncio.wait(background)
            await self.host.close()

    async def _watch(self) -> None:
        """For changes that other processes make to the store."""
        reported = None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.host.refresh()
            except Exception as error:
                if reported != (reported := str(error)):
                    logger.error("Still serving checkpoint %s. %s", self.host.active, error)
