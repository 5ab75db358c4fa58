"""The commands that load the model. They import it late, so that `--help` is quick."""

from datetime import UTC, datetime

from same_client import TaskConfig
from same_client.schemas import Progress
from same_server.cli import output
from same_server.cli.naming import AsJson, DatasetPath, Name, task_name
from same_server.settings import Settings, TrainingSettings
from same_train.errors import Rejected, TrainingFailed


def serve(settings: Settings) -> None:
    """Serve a model, and learn the tasks that are posted to it."""
    from same_server import serving

    serving.serve(settings)


def train(
    path: DatasetPath,
    config: TaskConfig,
    settings: TrainingSettings,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Learn a task into a data directory, with no server. One that is running there follows."""
    from same_kernels.cpu.compiler import use_threads
    from same_server.jobs.intake import as_succeeded, check_dataset, new_job
    from same_server.jobs.table import JobTable
    from same_server.jobs.trainer import learn
    from same_train.checkpoints.store import Store
    from same_train.frozen import FrozenModel
    from same_train.models.loading import load_model

    name, store = task_name(path, name), Store(settings.data_dir)
    table = JobTable(settings.data_dir)
    if settings.threads:
        use_threads(settings.threads)
    base, weights = load_model(settings)
    with store.scratch() as folder, output.progress_bar() as show:
        show(Progress(stage="checking the dataset"))
        summary = check_dataset(
            base, settings, path, folder / "examples", None, store.has_task(name)
        )
        job = new_job(name, config, summary)
        job.started = datetime.now(UTC)
        try:
            learn(FrozenModel(base, weights), settings, job, folder / "examples", show)
        except (Rejected, TrainingFailed) as error:
            job.status = "rejected" if isinstance(error, Rejected) else "failed"
            job.error = str(error)
    if succeeded := as_succeeded(job, store):
        table.add(job := succeeded)
    output.finish(job, as_json)
