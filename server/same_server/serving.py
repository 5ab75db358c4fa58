"""Runs the service under uvicorn."""

import logging
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

import uvicorn
from filelock import FileLock, Timeout

from same_server.cluster.connection import connected
from same_server.logs import configure_logs
from same_server.settings import Settings
from same_train.checkpoints.store import Store
from same_train.errors import Conflict, InvalidInput

if TYPE_CHECKING:
    from fastapi import FastAPI

    from same_server.service import Service

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    configure_logs()
    store = Store(settings.data_dir)
    try:
        only_server = FileLock(settings.data_dir / "server.lock").acquire(timeout=0)
    except Timeout:
        raise Conflict(f"Another server is already using {settings.data_dir}.") from None
    with only_server, _bind(settings) as listener, store.scratch() as folder, ExitStack() as stack:
        logger.info("Loading the model. The first start also downloads it and compiles kernels.")
        service, app = _assemble(settings, folder, stack)
        # Uploads are spooled to the data directory's disk, since /tmp may be memory.
        tempfile.tempdir = str(folder)

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                host = f"[{settings.host}]" if ":" in settings.host else settings.host
                if self.started:
                    logger.info("Ready at http://%s:%d", host, listener.getsockname()[1])

            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                # uvicorn would raise the signal again once drained, which skips the clean-up.
                self.force_exit, self.should_exit = self.should_exit, True
                service.closing = True

        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="on",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
        Server(config).run([listener])


def _assemble(settings: Settings, scratch: Path, stack: ExitStack) -> tuple["Service", "FastAPI"]:
    """It imports late, so that a taken port or data directory is reported at once."""
    if settings.processes:
        settings = stack.enter_context(connected(settings))
    from same_server.api.app import create_app
    from same_server.host import ModelHost
    from same_server.service import Service

    if not settings.processes:
        service = Service(ModelHost(settings))
        return service, create_app(service)
    from same_server.cluster.deployment import deployed

    replicas = stack.enter_context(deployed(settings, scratch))
    service = Service(replicas)
    return service, create_app(service, replicas.relay)


def _bind(settings: Settings) -> socket.socket:
    """Takes the port now, but refuses connections until the server can answer."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InvalidInput(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from error
    return listener
