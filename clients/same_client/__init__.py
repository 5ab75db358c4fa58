"""Wire schemas and a typed client for same-serve."""

from typing import TYPE_CHECKING

from same_client.errors import (
    Busy,
    ClientError,
    Conflict,
    InvalidRequest,
    NotFound,
    Refused,
    ServerError,
    Unauthorized,
    Unreachable,
    WrongServer,
)
from same_client.schemas import Checkpoint, Job, TaskConfig

__all__ = [
    "AsyncClient",
    "Busy",
    "Checkpoint",
    "Client",
    "ClientError",
    "Conflict",
    "InvalidRequest",
    "Job",
    "NotFound",
    "Refused",
    "ServerError",
    "TaskConfig",
    "Unauthorized",
    "Unreachable",
    "WrongServer",
]

if TYPE_CHECKING:
    from same_client.client import AsyncClient, Client
else:

    def __getattr__(name):
        # The engine and the trainer use the schemas, and run where httpx is not installed.
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(name)
        from same_client import client

        return getattr(client, name)
