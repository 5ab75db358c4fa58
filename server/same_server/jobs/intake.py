"""Checks a dataset against the model, before any job is made for it."""

import secrets
import time
from datetime import UTC, datetime
from pathlib import Path

from same_client.schemas import Job, TaskConfig
from same_server.settings import TrainingSettings
from same_train.chat import Conversation
from same_train.checkpoints.store import Store
from same_train.datasets.importing import Summary, import_dataset
from same_train.models.loading import BaseModel
from same_train.schedule import check_size

_WORK_SECONDS = 4e-4


def check_dataset(
    base: BaseModel,
    settings: TrainingSettings,
    source: Path,
    checked: Path,
    upload: str | None,
    continues: bool = False,
) -> Summary:
    """Writes the examples to `checked`. `upload` is the sender's name for an uploaded `source`."""
    rested = time.monotonic()

    def check(conversation: Conversation) -> None:
        nonlocal rested
        base.renderer.check(conversation)
        # Reading rows lets go of the interpreter so briefly that no other thread gets it.
        if time.monotonic() - rested > _WORK_SECONDS:
            time.sleep(_WORK_SECONDS / 4)
            rested = time.monotonic()

    limits, confined = settings.dataset_limits, upload is not None
    summary = import_dataset(
        source, checked, name=upload, check=check, limits=limits, confined=confined
    )
    check_size(summary.examples, continues)
    return summary


def new_job(name: str, config: TaskConfig, summary: Summary, continues: bool = False) -> Job:
    return Job(
        id=f"job.{secrets.token_hex(6)}",  # no task's name has a dot
        name=name,
        status="queued",
        config=config,
        examples=summary.examples,
        continues=continues,
        files_skipped=list(summary.files_skipped[:100]),
        created=datetime.now(UTC),
    )


def as_succeeded(job: Job, store: Store) -> Job | None:
    """A job has succeeded if a checkpoint has its task, whatever became of its trainer."""
    for checkpoint, manifest in store.history().items():
        if (task := manifest.task(job.name)) and task.jobs[-1] == job.id:
            done = {"status": "succeeded", "checkpoint": checkpoint, "report": task.report}
            return job.model_copy(update=done | {"ended": manifest.created, "progress": None})
    return None
