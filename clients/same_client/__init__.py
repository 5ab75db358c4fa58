"""Wire schemas and a typed client for same-serve."""

from typing import TYPE_CHECKING, Any

from same_client.errors import ClientError, Refused, Unreachable
from same_client.schemas import Checkpoint, Job, TaskConfig

if TYPE_CHECKING:
    from same_client.client import Client

__all__ = ["Checkpoint", "Client", "ClientError", "Job", "Refused", "TaskConfig", "Unreachable"]


def __getattr__(name: str) -> Any:
    # The engine and the trainer use the schemas, and run where httpx is not installed.
    if name != "Client":
        raise AttributeError(name)
    from same_client.client import Client

    return Client
