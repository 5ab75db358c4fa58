"""What passes between the coordinator and a replica."""

from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock


@dataclass(frozen=True)
class Relayed:
    """A request to /v1/ that has passed the guard. It has no headers, and so no key."""

    method: str
    path: str
    body: bytes
    request_id: str | None
    # How many changes of the store the coordinator has made known. None of them may be missed.
    changes: int
    # The least time between two parts of the response.
    pause: float


@dataclass(frozen=True)
class Part:
    """Of a response. Each repeats the status and the headers."""

    status: int
    headers: dict[str, str]
    body: bytes
    last: bool


def training_lock(data_dir: Path) -> AsyncFileLock:
    """A replica holds it while its trainer lives, so whoever takes it knows that none does."""
    return AsyncFileLock(data_dir / "training.lock", run_in_executor=False)
