"""Has Ray Serve keep the replicas running, for as long as the coordinator is."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray import serve

from same_server.cluster.connection import resources
from same_server.cluster.coordinator import Replicas
from same_server.cluster.replica import Replica
from same_server.settings import Settings
from same_train.errors import InvalidInput, Unavailable

_LARGEST_DEFAULT_BATCH = 128
_QUIET = {"log_level": "WARNING", "enable_access_log": False}


@contextmanager
def deployed(settings: Settings, scratch: Path) -> Iterator[Replicas]:
    """Enters once all of them can answer. `scratch` is a folder in the data directory."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)  # Serve's controller says the same
    # Serve's proxy takes in whole bodies before any key is checked, so the coordinator does HTTP.
    serve.start(proxy_location="Disabled", logging_config=_QUIET)
    name = f"same-{hashlib.sha256(bytes(settings.data_dir)).hexdigest()[:8]}"
    # A coordinator that was killed has left its replicas, and perhaps a trainer.
    serve.delete(name)
    keyless = settings.model_copy(update={"admin_key": None, "api_key": None})
    application = _deployment(settings).bind(keyless, scratch.absolute())
    try:
        yield Replicas(settings, _run(application, name))
    finally:
        serve.delete(name)
        # Left as it is, a given cluster's next application would get no proxy either.
        status = serve.status()
        if settings.ray_address and not (status.applications or status.proxies):
            serve.shutdown()


def _deployment(settings: Settings) -> serve.Deployment:
    asked, replicas = resources(settings), settings.processes
    # Ray's default of 5 would be the largest batch. This is more than an engine admits, so that
    # the engine says when it is full, and jobs and metrics still reach it then.
    ongoing = 2 * ((settings.max_running or _LARGEST_DEFAULT_BATCH) + settings.max_waiting)
    return serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": asked["CPU"], "num_gpus": asked["GPU"]},
        max_ongoing_requests=ongoing,
        max_queued_requests=ongoing * replicas,
        health_check_period_s=2,
        graceful_shutdown_timeout_s=settings.drain_seconds,
        graceful_shutdown_wait_loop_s=0.2,
        # Until one has started. From then on, Serve never stops replacing them.
        max_constructor_retry_count=replicas,
        logging_config=_QUIET,
    )


def _run(application: serve.Application, name: str) -> serve.handle.DeploymentHandle:
    try:
        return serve.run(application, name=name, route_prefix=None)
    except RuntimeError as error:
        # All that Serve keeps is the text of a traceback.
        text = serve.status().applications[name].deployments[Replica.__name__].message
        own = re.search(r"^same_train\.errors\.\w+: (.*)", text, re.MULTILINE | re.DOTALL)
        if own:
            raise InvalidInput(own[1].strip()) from error
        raise Unavailable(f"No replica started. {text}") from error
