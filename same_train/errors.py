"""Errors whose message is meant for the user. The server maps them to HTTP in one place."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class SameError(Exception):
    code = "internal_error"

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class InvalidInput(SameError):
    code = "invalid_value"


class InvalidPicture(InvalidInput):
    code = "invalid_image"


class InvalidDataset(InvalidInput):
    code = "invalid_dataset"


class ContextTooLong(InvalidInput):
    code = "context_length_exceeded"


class TooLarge(InvalidInput):
    """Past one of the stated limits."""

    code = "too_large"


class NotFound(SameError):
    code = "not_found"


class UnknownModel(NotFound):
    code = "model_not_found"


class Unauthorized(SameError):
    code = "invalid_api_key"
    headers = {"WWW-Authenticate": "Bearer"}


class Forbidden(SameError):
    code = "forbidden"


class Conflict(SameError):
    code = "conflict"


class Overloaded(SameError):
    code = "overloaded"

    def __init__(self, seconds: int) -> None:
        super().__init__(f"The server's queue is full. Try again in {seconds} s.")
        self.headers = {"Retry-After": str(seconds)}


class Unavailable(SameError):
    code = "unavailable"


class BadCheckpoint(SameError):
    """Damaged. An earlier one can stand in for it."""

    code = "bad_checkpoint"


class UnusableCheckpoint(SameError):
    """Too new, or made for another model. Only the operator can settle that."""

    code = "unusable_checkpoint"


class TrainingFailed(SameError):
    code = "training_failed"


class Rejected(SameError):
    """Training ran, but its result must not be served."""

    code = "rejected"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Names the part of a request that a refusal is about."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{place}: {error}", param=place) from error


def check_format(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise UnusableCheckpoint(
            f"{what} has format {found}, and this version of same-serve reads formats up to "
            f"{newest}. Upgrade same-serve."
        )


DISK_FULL = "The data directory's disk is full."


def is_disk_full(error: Exception) -> bool:
    """By its words, since safetensors and SQLite raise errors of their own types."""
    return os.strerror(errno.ENOSPC) in str(error) or "disk is full" in str(error)
