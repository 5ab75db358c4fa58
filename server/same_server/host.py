"""What holds the model: this process, or the replicas of `cluster/`."""

import asyncio
import gc
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

import torch
from prometheus_client.registry import Collector

from same_client.schemas import Job, Preview, Progress, TaskConfig
from same_server.answering.answerer import Answerer
from same_server.answering.catalog import Catalog
from same_server.engine.capacity import Capacity
from same_server.engine.engine import Engine
from same_server.engine.trials import try_picture, try_prompt
from same_server.jobs.intake import check_dataset
from same_server.jobs.preview import preview
from same_server.jobs.process import Trainer
from same_server.jobs.trainer import Failure
from same_server.metrics import Metrics, State
from same_server.settings import Settings
from same_server.sharing import Sharing
from same_train.chat import Message
from same_train.checkpoints.manifest import Manifest
from same_train.checkpoints.store import Store
from same_train.datasets.importing import Summary
from same_train.datasets.store import Dataset
from same_train.errors import Unavailable
from same_train.models.loading import load_model

Result = TypeVar("Result")

_UPLOAD_THREADS = ThreadPoolExecutor(2, "uploads")


class Host(Protocol):
    """All that jobs and the administrator's routes need of the model."""

    settings: Settings
    store: Store

    @property
    def active(self) -> str | None:
        """The checkpoint that new requests get."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def refresh(self) -> None:
        """Returns once what the store says is what new requests get."""

    async def activate(self, prefix: str) -> tuple[str, Manifest]: ...

    async def check(self, source: Path, checked: Path, upload: str, continues: bool) -> Summary: ...

    async def preview(
        self, checked: Path, summary: Summary, config: TaskConfig, continues: bool
    ) -> Preview: ...

    async def train(
        self, job: Job, dataset: Path, notify: Callable[[Progress], None]
    ) -> Failure | None:
        """However this ends, cancellation included, the trainer has gone by then."""

    async def check_health(self) -> None:
        """Raises Unavailable unless it can answer."""

    async def collector(self) -> Collector: ...


class ModelHost:
    """One engine in this process, and a trainer beside it while there is a job."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings.data_dir, settings.keep_checkpoints)
        threads = settings.threads or torch.get_num_threads()
        # Only the engine's thread may have helpers. With more of them than cores, OpenMP puts
        # them to sleep between kernels.
        torch.set_num_threads(1)

        base, weights = load_model(settings)
        device = base.backend.device
        self._sharing = sharing = Sharing(device, threads)
        self.catalog = Catalog(self.store, base, sharing.chore)
        capacity = Capacity.of(
            device,
            settings.max_running,
            settings.step_tokens,
            settings.resident_routes,
            settings.cache_tokens,
            settings.draft_tokens,
        )
        self.engine = Engine(base, weights, capacity, sharing.pace_engine)
        self._metrics = Metrics()
        places = capacity.sequences + settings.max_waiting
        self.answerer = Answerer(self.engine, self.catalog, self._metrics, places)
        # On a CPU the engine has packed copies, and the originals are let go.
        self._trainer = Trainer(settings, weights if device.type == "cuda" else None, sharing)
        self._job: Job | None = None
        self._metrics.registry.register(State(self.engine, lambda: self.active, lambda: self._job))

    @property
    def active(self) -> str:
        return self.catalog.active.id

    async def start(self) -> None:
        # The engine gives up the interpreter at every kernel. By default it could wait 5 ms for it.
        sys.setswitchinterval(1e-4)
        await asyncio.to_thread(self._warm_up)
        # What start-up made lives for good, so collections need not walk it in mid-stream.
        gc.collect()
        gc.freeze()

    async def close(self) -> None:
        await asyncio.to_thread(self.engine.close)
        gc.unfreeze()

    async def refresh(self) -> None:
        await self.catalog.refresh()

    async def activate(self, prefix: str) -> tuple[str, Manifest]:
        served = await self.catalog.activate(prefix)
        return served.id, served.manifest

    async def check(self, source: Path, checked: Path, upload: str, continues: bool) -> Summary:
        arguments = self.engine.base, self.settings, source, checked, upload, continues
        with self._sharing.chore():
            return await slowly(check_dataset, *arguments)

    async def preview(
        self, checked: Path, summary: Summary, config: TaskConfig, continues: bool
    ) -> Preview:
        with Dataset(checked) as dataset:
            return await slowly(preview, self.engine, dataset, summary, config, continues)

    async def train(
        self, job: Job, dataset: Path, notify: Callable[[Progress], None]
    ) -> Failure | None:
        def note(progress: Progress) -> None:
            self._job = job.model_copy(update={"progress": progress})
            notify(progress)

        try:
            return await self._trainer.run(job, dataset, note)
        finally:
            self._job = None

    async def check_health(self) -> None:
        if not self.engine.alive:
            raise Unavailable("The engine has stopped. The server's log says why.")

    async def collector(self) -> Collector:
        return self._metrics.registry

    def _warm_up(self) -> None:
        """Compiles the kernels, so that no request waits for that."""
        greeting = self.engine.base.renderer.question([Message("user", ("Hello",))])
        try_prompt(self.engine, greeting.tokens, new_tokens=2)
        try_picture(self.engine)


async def slowly(work: Callable[..., Result], *arguments: object) -> Result:
    """On threads of their own, so that many uploads cannot take those that chat needs."""
    return await asyncio.wrap_future(_UPLOAD_THREADS.submit(work, *arguments))
