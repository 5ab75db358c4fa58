"""Puts the parts of a server together."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import torch

from same_server.answering.answerer import Answerer
from same_server.answering.catalog import Catalog
from same_server.engine.capacity import Capacity
from same_server.engine.engine import Engine
from same_server.engine.trials import try_picture, try_prompt
from same_server.jobs.process import Trainer
from same_server.jobs.queue import JobQueue
from same_server.keys import Keys
from same_server.metrics import Metrics, State
from same_server.settings import Settings
from same_server.sharing import Sharing
from same_train.chat import Message
from same_train.checkpoints.store import Store
from same_train.models.loading import load_model


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings.data_dir, settings.keep_checkpoints)
        self.keys = Keys.of(settings)
        threads = settings.threads or torch.get_num_threads()
        # Only the engine's thread may have helpers. With more of them than cores, OpenMP puts
        # them to sleep between kernels.
        torch.set_num_threads(1)

        base, weights = load_model(settings)
        device = base.backend.device
        self.catalog = Catalog(self.store, base)
        sharing = Sharing(device, threads)
        capacity = Capacity.of(
            device,
            settings.max_running,
            settings.step_tokens,
            settings.resident_routes,
            settings.cache_tokens,
        )
        self.engine = Engine(base, weights, capacity, sharing.pace_engine)
        self.metrics = Metrics()
        places = capacity.sequences + settings.max_waiting
        self.answerer = Answerer(self.engine, self.catalog, self.metrics, places)
        # On a CPU the engine has packed copies, and the originals are let go.
        trainer = Trainer(settings, weights if device.type == "cuda" else None, sharing)
        self.jobs = JobQueue(settings, self.store, self.catalog, trainer)
        self.metrics.registry.register(
            State(self.engine, lambda: self.catalog.active.id, lambda: self.jobs.running)
        )
        self.closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await asyncio.to_thread(self._warm_up)
        # What start-up made lives for good, so collections need not walk it in mid-stream.
        gc.collect()
        gc.freeze()
        background = [
            asyncio.create_task(work) for work in (self.catalog.watch(), self.jobs.work())
        ]
        try:
            yield
        finally:
            for task in background:
                task.cancel()
            await asyncio.wait(background)
            await asyncio.to_thread(self.engine.close)
            gc.unfreeze()

    def _warm_up(self) -> None:
        """Compiles the kernels, so that no request waits for that."""
        greeting = self.engine.base.renderer.question([Message("user", ("Hello",))])
        try_prompt(self.engine, greeting.tokens, new_tokens=2)
        try_picture(self.engine)
