"""What a call can raise."""

from same_client.schemas import ErrorDetail


class ClientError(Exception):
    pass


class Unreachable(ClientError):
    """No whole answer came back."""


class WrongServer(Unreachable):
    """Something answered, but not as same-serve does."""


class Refused(ClientError):
    """The server answered with an error. `status` is None if that came in mid-stream."""

    def __init__(
        self, status: int | None, detail: ErrorDetail, retry_after: float | None = None
    ) -> None:
        super().__init__(status, detail, retry_after)  # all of them, so that it can be pickled
        self.status, self.detail, self.retry_after = status, detail, retry_after

    def __str__(self) -> str:
        return self.detail.message


class InvalidRequest(Refused):
    """Malformed, or past a limit."""


class Unauthorized(Refused):
    """The key is missing or wrong."""


class NotFound(Refused):
    """No such model, job or checkpoint."""


class Conflict(Refused):
    """The job or the checkpoint is in no state for this."""


class Busy(Refused):
    """The queue is full. `retry_after` is the seconds that the server asks for."""


class ServerError(Refused):
    """The fault is the server's."""


_BY_STATUS: dict[int, type[Refused]] = {
    400: InvalidRequest,
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    409: Conflict,
    413: InvalidRequest,
    429: Busy,
}


def refusal(status: int | None, detail: ErrorDetail, retry_after: float | None = None) -> Refused:
    kind = ServerError if status is None or status >= 500 else _BY_STATUS.get(status, Refused)
    return kind(status, detail, retry_after)
