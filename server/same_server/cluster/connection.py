"""Joins a Ray cluster, or starts a private one. Ray is imported only once it has been set up."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from unittest.mock import patch

from same_server.settings import ClusterSettings
from same_train.errors import InvalidInput

Settings = TypeVar("Settings", bound=ClusterSettings)

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes Ray take loopback for its address on any system, instead of
    # finding the route to a public one. On a given cluster it takes the address of its node.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Workers' log lines arrive as they were written.
    "RAY_DEDUP_LOGS": "0",
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
}
_PRIVATE_CLUSTER = {
    "RAY_AUTH_MODE": "token",
    # Ray's own metrics would be on a port that asks for no token.
    "RAY_enable_metrics_collection": "0",
    # By default every other program on the machine would come before the engines.
    "RAY_worker_niceness": "0",
    "RAY_prestart_worker_first_driver": "0",
    "PYTHONWARNINGS": "ignore:This API is deprecated",  # Ray's, about its own calls
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def connected(settings: Settings, show_logs: bool = True) -> Iterator[Settings]:
    """Yields the settings for each of the processes that will hold the model."""
    if find_spec("ray") is None:
        raise InvalidInput(
            "--replicas, --workers and --ray-address need Ray, which is not installed. "
            "Install same-serve with its extra: pip install 'same-serve[ray]'"
        )
    os.environ.update(_ALWAYS, RAY_LOG_TO_DRIVER=str(int(show_logs)))
    with ExitStack() as stack:
        if settings.ray_address:
            settings = _join(settings, settings.ray_address)
        else:
            # Not TMPDIR, which may be too long for the paths of Ray's sockets.
            root = os.environ.get("RAY_TMPDIR", "/tmp")
            folder = TemporaryDirectory(prefix="ray", dir=root, ignore_cleanup_errors=True)
            settings = _start(settings, stack.enter_context(folder))
        import ray

        stack.callback(ray.shutdown, wait_for_processes=True)
        # Ray's workers have working directories of their own.
        paths: dict[str, object] = {"data_dir": settings.data_dir.absolute()}
        if settings.model and Path(settings.model).is_dir():
            paths["model"] = str(Path(settings.model).absolute())
        yield settings.model_copy(update=paths)


def resources(settings: ClusterSettings) -> dict[str, int]:
    """What one process that holds the model asks of Ray."""
    return {"CPU": settings.threads or 1, "GPU": int(settings.device == "cuda")}


def check_shared(folder: Path) -> None:
    """`folder` is one that the command has made in the data directory, and this is a worker."""
    if not folder.exists():
        raise InvalidInput(
            f"Node {os.uname().nodename} does not see {folder}. The data directory must be shared "
            "by all nodes, under one path."
        )


def _join(settings: Settings, address: str) -> Settings:
    import ray

    if "://" in address or address == "local":
        raise InvalidInput("--ray-address takes HOST:PORT or auto, on a node of the cluster.")
    try:
        _init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InvalidInput(f"Cannot join the Ray cluster at {address}. {error}") from error
    return _on_device(settings, gpus=ray.cluster_resources().get("GPU", 0))


def _start(settings: Settings, folder: str) -> Settings:
    # The token lives only in the environment of this process and its children, and the keys not.
    os.environ.update(_PRIVATE_CLUSTER, RAY_AUTH_TOKEN=secrets.token_hex(32))
    for name in ("SAME_ADMIN_KEY", "SAME_API_KEY"):
        os.environ.pop(name, None)
    import torch

    gpus, processes = torch.cuda.device_count(), settings.processes
    settings = _on_device(settings, gpus)
    if settings.device == "cuda" and gpus < processes:
        raise InvalidInput(f"That needs {processes} GPUs, and this machine has {gpus}.")
    threads = settings.threads or max(1, torch.get_num_threads() // processes)
    # Even with no dashboard and no usage statistics, the dashboard's process asks three cloud
    # metadata addresses where it is. Ray has no setting for that, and nothing here needs it.
    with patch("ray._private.node.Node.start_api_server"):
        _init(
            address="local",
            include_dashboard=False,
            num_cpus=threads * processes,
            num_gpus=gpus,
            resources={"TPU": 0},  # whose detection asks a metadata address too
            _temp_dir=f"{folder}/r",  # Ray opens its own folder to every user
        )
    return settings.model_copy(update={"threads": threads})


def _init(**options: Any) -> None:
    import ray

    # Ray would record the command line, which may hold keys.
    with patch("ray._private.utils.get_entrypoint_name", return_value="same"):
        ray.init(logging_level=logging.WARNING, **options)


def _on_device(settings: Settings, gpus: float) -> Settings:
    if settings.device != "auto":
        return settings
    return settings.model_copy(update={"device": "cuda" if gpus else "cpu"})
