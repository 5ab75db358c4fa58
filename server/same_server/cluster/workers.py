"""Runs one job on several workers under Ray Train. `same_train/team.py` shares out the work."""

import signal
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from ray import train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from same_client.schemas import Job, Progress, TaskConfig
from same_server.cluster.connection import check_shared, resources
from same_server.settings import TeamSettings
from same_train.errors import SameError, TrainingFailed

# The others wait while the first worker checks the dataset. Ray Train notices one that has died.
_LONGEST_WAIT = timedelta(hours=12)


def learn_on_workers(
    name: str,
    path: Path,
    config: TaskConfig,
    settings: TeamSettings,
    scratch: Path,
    notify: Callable[[Progress], None],
) -> Job:
    """As `learn_dataset`, with settings from `connected`."""
    path, scratch = path.absolute(), scratch.absolute()
    reports = Queue(actor_options={"num_cpus": 0})

    def work() -> str:
        # Imported here, so that only the workers wait for torch and transformers.
        from torch import distributed

        from same_server.jobs.unqueued import learn_dataset

        check_shared(scratch)
        context = train.get_context()
        # Not TorchTrainer's rendezvous, which listens on every interface and asks for no token.
        distributed.init_process_group(
            "nccl" if settings.device == "cuda" else "gloo",
            init_method=(scratch / "rendezvous").as_uri(),
            rank=context.get_world_rank(),
            world_size=context.get_world_size(),
            timeout=_LONGEST_WAIT,
        )
        report = reports.put if context.get_world_rank() == 0 else lambda progress: None
        job = learn_dataset(name, path, config, settings, scratch, report)
        distributed.destroy_process_group()
        return job.model_dump_json()

    def show_reports() -> None:
        while progress := reports.get():
            notify(progress)

    trainer = DataParallelTrainer(
        work,
        scaling_config=train.ScalingConfig(
            num_workers=settings.processes,
            use_gpu=settings.device == "cuda",
            resources_per_worker=resources(settings),
        ),
        run_config=train.RunConfig(name="run", storage_path=str(scratch)),
    )
    notify(Progress(stage="starting the workers"))
    showing = threading.Thread(target=show_reports, daemon=True)
    showing.start()
    try:
        return Job.model_validate_json(trainer.fit().return_value)
    except train.TrainingFailedError as error:
        failures = getattr(error, "worker_failures", {}).values()
        own = (failure for failure in failures if isinstance(failure, SameError))
        raise next(own, TrainingFailed(str(error))) from error
    except SystemExit as ending:
        # Ray Train answers Ctrl-C by exiting as if all had gone well.
        raise SystemExit(ending.code or 128 + signal.SIGINT) from None
    finally:
        reports.put(None)
        showing.join()
