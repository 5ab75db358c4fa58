"""The commands that load the model. They import it late, so that `--help` is quick."""

from same_client import TaskConfig
from same_server.cli import output
from same_server.cli.naming import AsJson, DatasetPath, Name, check_meant, task_name
from same_server.settings import Settings, TeamSettings


def serve(settings: Settings) -> None:
    """Serve a model, and learn the tasks that are posted to it."""
    from same_server import serving

    serving.serve(settings)


def train(
    path: DatasetPath,
    config: TaskConfig,
    settings: TeamSettings,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Learn a task into a data directory, with no server. One that is running there follows."""
    from same_server.cluster.connection import connected
    from same_server.jobs.table import JobTable
    from same_train.checkpoints.store import Store

    given, name, store = name, task_name(path, name), Store(settings.data_dir)
    check_meant(name, given, store.has_task(name))
    table = JobTable(settings.data_dir)
    with store.scratch() as folder, output.progress_bar() as show:
        if settings.processes:
            # Ray Train would print each worker's error in full, which is reported here instead.
            with connected(settings, show_logs=False) as shared:
                from same_server.cluster.workers import learn_on_workers

                job = learn_on_workers(name, path, config, shared, folder, show)
        else:
            from same_server.jobs.unqueued import learn_dataset

            job = learn_dataset(name, path, config, settings, folder, show)
    if job.status == "succeeded":
        table.add(job)
    output.finish(job, as_json)
