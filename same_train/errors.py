"""Errors whose message is meant for the user. The server maps them to HTTP in one place."""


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


class Conflict(SameError):
    code = "conflict"


class Overloaded(SameError):
    code = "overloaded"


class Unavailable(SameError):
    code = "unavailable"


class BadCheckpoint(SameError):
    """Damaged, too new, or made for another model."""

    code = "bad_checkpoint"


class TrainingFailed(SameError):
    code = "training_failed"


class Rejected(SameError):
    """Training ran, but its result must not be served."""

    code = "rejected"
