"""The server's end of a trainer process."""

import asyncio
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch.multiprocessing

from same_client.schemas import Job, Progress
from same_server.jobs.trainer import Failure, run_job
from same_server.settings import TrainingSettings
from same_server.sharing import Sharing
from same_train.models.loading import Weights


class TrainerDied(Exception):
    """It ended without a word, as when the system kills it."""


class Trainer:
    """A process for each job, so that a job's memory comes back and its crash stays its own.

    `weights` reach it through torch's shared handles, with no second copy. Without them it maps
    the model's files itself.
    """

    def __init__(self, settings: TrainingSettings, weights: Weights | None, sharing: Sharing):
        self._settings, self._weights, self._sharing = settings, weights, sharing

    async def run(
        self, job: Job, dataset: Path, notify: Callable[[Progress], None]
    ) -> Failure | None:
        """Cancelling this kills the process."""
        context = torch.multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        arguments = self._settings, job, dataset, self._weights, self._sharing, sender
        process = context.Process(target=run_job, args=arguments, name="trainer")
        starting = asyncio.ensure_future(asyncio.to_thread(process.start))
        try:
            self._sharing.set_training(True)
            await asyncio.shield(starting)
            sender.close()
            while isinstance(message := await _receive(receiver), Progress):
                notify(message)
        finally:
            await asyncio.wait([starting])
            if process.pid:
                process.kill()
                await asyncio.to_thread(process.join)
            self._sharing.set_training(False)
            receiver.close()
        if message is None and (code := process.exitcode):
            ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else "crashed"
            raise TrainerDied(ending)
        return message


async def _receive(receiver: Connection) -> Progress | Failure | None:
    """None once the process has gone."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(receiver.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(receiver.fileno())
    try:
        return receiver.recv()
    except EOFError:
        return None
