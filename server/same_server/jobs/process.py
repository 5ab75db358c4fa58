"""The server's end of a trainer process."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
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
        ours, theirs = context.Pipe()
        arguments = self._settings, job, dataset, self._sharing, theirs
        process = context.Process(target=run_job, args=arguments, name="trainer")
        with theirs:
            process.start()
        try:
            self._sharing.set_training(True)
            # Not an argument, since `start` would wait for ever on a child that died reading it.
            with suppress(ConnectionError):
                await asyncio.to_thread(ours.send, self._weights)
            while isinstance(message := await _receive(ours), Progress):
                notify(message)
        finally:
            process.kill()
            self._sharing.set_training(False)
            await asyncio.to_thread(process.join)
            ours.close()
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
    except (EOFError, ConnectionError):
        return None
