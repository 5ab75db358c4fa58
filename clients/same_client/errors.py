"""What a call can raise."""

from same_client.schemas import ErrorDetail


class ClientError(Exception):
    pass


class Unreachable(ClientError):
    """No whole answer came back."""


class Refused(ClientError):
    """The server answered with an error. `status` is None if that came in mid-stream."""

    def __init__(self, status: int | None, detail: ErrorDetail) -> None:
        super().__init__(detail.message)
        self.status, self.detail = status, detail
