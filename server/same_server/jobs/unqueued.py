"""The job of `same train`, which no server queues."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from same_client.schemas import Job, Progress, TaskConfig
from same_kernels.cpu.compiler import use_threads
from same_server.jobs.intake import as_succeeded, check_dataset, new_job
from same_server.jobs.trainer import learn
from same_server.settings import TrainingSettings
from same_train.checkpoints.store import Store
from same_train.errors import Rejected, TrainingFailed
from same_train.frozen import FrozenModel
from same_train.models.loading import load_model
from same_train.team import Team


def learn_dataset(
    name: str,
    path: Path,
    config: TaskConfig,
    settings: TrainingSettings,
    scratch: Path,
    notify: Callable[[Progress], None],
) -> Job:
    """Alone, or as each worker of a team. The job that it returns has ended."""
    if settings.threads:
        use_threads(settings.threads)
    base, weights = load_model(settings)
    store, examples = Store(settings.data_dir), scratch / "examples"

    def admit() -> Job:
        continues = store.has_task(name)
        summary = check_dataset(base, settings, path, examples, None, continues)
        return new_job(name, config, summary, continues)

    notify(Progress(stage="checking the dataset"))
    job = Team().lead(admit)
    job.started = datetime.now(UTC)
    try:
        learn(FrozenModel(base, weights), settings, job, examples, notify)
    except (Rejected, TrainingFailed) as error:
        job.status = "rejected" if isinstance(error, Rejected) else "failed"
        job.error = str(error)
    return as_succeeded(job, store) or job
