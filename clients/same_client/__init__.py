"""Wire schemas and a typed client for same-serve."""

from same_client.client import ChatPiece, Client
from same_client.errors import ClientError, Refused, Unreachable
from same_client.schemas import Checkpoint, Job, TaskConfig

__all__ = [
    "ChatPiece",
    "Checkpoint",
    "Client",
    "ClientError",
    "Job",
    "Refused",
    "TaskConfig",
    "Unreachable",
]
