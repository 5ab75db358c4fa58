"""The one place where errors become HTTP responses, in OpenAI's shape."""

import logging
from collections.abc import Sequence
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from same_client.schemas import ErrorBody, ErrorDetail
from same_train import errors

logger = logging.getLogger(__name__)

_STATUS: dict[type[Exception], int] = {
    errors.TooLarge: 413,
    errors.InvalidInput: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.BadCheckpoint: 409,
    errors.UnusableCheckpoint: 409,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    "5XX": {"model": ErrorBody, "description": "The server cannot answer."},
}


def describe(error: Exception) -> tuple[int, ErrorBody]:
    if isinstance(error, HTTPException) and isinstance(error.__cause__, errors.SameError | OSError):
        error = error.__cause__  # FastAPI wraps whatever goes wrong while it reads a body
    if isinstance(error, RequestValidationError):
        error = invalid(error.errors(), skip=1)
    param = code = None
    if isinstance(error, errors.SameError):
        status = next((own for kind, own in _STATUS.items() if isinstance(error, kind)), 500)
        message, param, code = str(error), error.param, error.code
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif errors.is_disk_full(error):
        status, message, code = 507, errors.DISK_FULL, "disk_full"
    else:
        logger.error("A request failed.", exc_info=error)
        status, message = 500, "The server failed. Its log has the details."
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return status, ErrorBody(error=ErrorDetail(message=message, type=kind, param=param, code=code))


def respond(error: Exception) -> JSONResponse:
    status, body = describe(error)
    return JSONResponse(body.model_dump(), status, getattr(error, "headers", None))


async def handle(request: Request, error: Exception) -> JSONResponse:
    return respond(error)


def invalid(faults: Sequence[Any], skip: int = 0, within: str = "") -> errors.InvalidInput:
    """From pydantic's list of faults. `skip` drops leading parts of each place, such as "body"."""

    def place(fault: Any) -> str:
        parts = (f"[{p}]" if isinstance(p, int) else f".{p[:64]}" for p in fault["loc"][skip:])
        return (within + "".join(parts)).lstrip(".") or "The body"

    causes = (f"{place(f)}: {f['msg'].removeprefix('Value error, ')}" for f in faults[:8])
    return errors.InvalidInput("; ".join(causes), param=place(faults[0]))
