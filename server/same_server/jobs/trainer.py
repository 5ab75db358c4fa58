"""The trainer's process. It runs one job, tells the server how it goes, and exits."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import transformers

from same_client.schemas import Job, Progress, Status
from same_server.logs import configure_logs
from same_server.settings import TrainingSettings
from same_server.sharing import Sharing
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from same_train.errors import DISK_FULL, Rejected, SameError, is_disk_full
from same_train.frozen import FrozenModel
from same_train.models.loading import load_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    """Success needs no message: the checkpoint says so, even if the process is killed next."""

    status: Status
    reason: str


def run_job(
    settings: TrainingSettings,
    job: Job,
    dataset: Path,
    sharing: Sharing,
    server: Connection,
) -> None:
    threading.Thread(target=_end_with_server, daemon=True).start()
    # Ctrl-C reaches the whole process group. The server decides what becomes of the job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    configure_logs()
    transformers.logging.disable_progress_bar()
    try:
        sharing.pace_trainer()
        model = FrozenModel(*load_model(settings, weights=server.recv()), sharing.pace_trainer)
        learn(model, settings, job, dataset, server.send)
    except Rejected as error:
        server.send(Failure("rejected", str(error)))
    except Exception as error:
        if not isinstance(error, SameError):
            logger.exception("A job failed.", extra={"fields": {"job": job.id}})
        server.send(Failure("failed", explain(error)))
    # Unwinding torch and the model takes a second, for which the swap would wait.
    os._exit(0)


def learn(
    model: FrozenModel,
    settings: TrainingSettings,
    job: Job,
    dataset: Path,
    notify: Callable[[Progress], None],
) -> None:
    # The server imports this module too, and has no use for peft.
    from same_train import learning
    from same_train.passes import Passes

    store = Store(settings.data_dir, settings.keep_checkpoints)
    with Dataset(dataset) as examples:
        lesson = learning.Lesson(job.name, job.id, examples, job.config, continues=job.continues)
        learning.learn(Passes(model, job.config.batch_size), store, lesson, notify)


def explain(error: Exception) -> str:
    """Other errors' own words may hold a server path or training text, so they stay in the log."""
    text = str(error)
    if isinstance(error, SameError):
        return text
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in text:
        return "The trainer ran out of memory. Try a smaller batch_size."
    if is_disk_full(error):
        return DISK_FULL
    return f"The trainer failed with {type(error).__name__}. The server's log has the details."


def _end_with_server() -> None:
    server = multiprocessing.parent_process()
    assert server
    server.join()
    os._exit(1)
