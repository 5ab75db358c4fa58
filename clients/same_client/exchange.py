"""One request and its answer: typed errors, event streams, and when to send it again."""

import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from same_client.errors import Busy, ClientError, Refused, Unreachable, WrongServer, refusal
from same_client.links import Link
from same_client.schemas import ErrorBody, ErrorDetail

Shape = TypeVar("Shape", bound=BaseModel)
Result = TypeVar("Result")

_FIRST_PAUSE = 0.25
_LONGEST_BACKOFF = 8
_LONGEST_PAUSE = 60  # a longer Retry-After is the caller's to wait for


async def call(link: Link, shape: type[Shape], request: httpx.Request) -> Shape:
    async with _opened(link, request) as response:
        return _parsed(shape, await _body(link, response), request)


async def events(
    link: Link, shape: type[Shape], request: httpx.Request
) -> AsyncGenerator[Shape, None]:
    async with _opened(link, request) as response:
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            raise _wrong_server(request)
        # Not httpx's lines, which also break at Unicode's line separators inside JSON strings.
        rest = b""
        async for chunk in link.receive(response):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b'data: {"error":{'):
                    raise refusal(None, _parsed(ErrorBody, line[6:], request).error)
                if line.startswith(b"data: {"):
                    yield _parsed(shape, line[6:], request)


async def retrying(
    link: Link, retries: int, attempt: Callable[[], Awaitable[Result]], repeatable: bool = True
) -> Result:
    """What is not `repeatable` is sent again only if the server cannot have acted on it."""
    for failures in range(retries):
        try:
            return await attempt()
        except ClientError as error:
            pause = pause_after(error, failures)
            if not may_pass(error) or pause > _LONGEST_PAUSE or not (repeatable or _unseen(error)):
                raise
        await link.sleep(pause)
    return await attempt()


def may_pass(error: ClientError) -> bool:
    """502 and 504 are a proxy's words for a server that is restarting."""
    if isinstance(error, Refused):
        return error.status in (429, 502, 503, 504)
    return not isinstance(error, WrongServer)


def pause_after(error: ClientError, failures: int) -> float:
    """At least what the server asked for, and spread so that clients do not return together."""
    backoff = min(_FIRST_PAUSE * 2 ** min(failures, 16), _LONGEST_BACKOFF)
    asked = (error.retry_after or 0) if isinstance(error, Refused) else 0
    return max(asked, backoff) + random.uniform(0, backoff / 2)


def _unseen(error: ClientError) -> bool:
    unsent = httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout
    return isinstance(error, Busy) or isinstance(error.__cause__, unsent)


@asynccontextmanager
async def _opened(link: Link, request: httpx.Request) -> AsyncIterator[httpx.Response]:
    try:
        response = await link.send(request)
        try:
            if not response.is_success:
                detail = _detail(response, await _body(link, response))
                raise refusal(response.status_code, detail, _retry_after(response))
            yield response
        finally:
            await link.release(response)
    except httpx.RequestError as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise Unreachable(f"No answer from {_origin(request)} ({cause}).") from error


async def _body(link: Link, response: httpx.Response) -> bytes:
    return b"".join([chunk async for chunk in link.receive(response)])


def _parsed(shape: type[Shape], content: bytes, request: httpx.Request) -> Shape:
    try:
        return shape.model_validate_json(content)
    except ValidationError as error:
        raise _wrong_server(request) from error


def _wrong_server(request: httpx.Request) -> WrongServer:
    return WrongServer(
        f"What answers at {_origin(request)} is not same-serve, or not this client's version."
    )


def _detail(response: httpx.Response, content: bytes) -> ErrorDetail:
    try:
        return ErrorBody.model_validate_json(content).error
    except ValidationError:
        place = _origin(response.request) + response.url.path
        message = f"{place} answered {response.status_code} {response.reason_phrase}."
        return ErrorDetail(message=message, type="unknown")


def _retry_after(response: httpx.Response) -> float | None:
    """The header holds either seconds or a date."""
    value = response.headers.get("retry-after", "")
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None


def _origin(request: httpx.Request) -> str:
    """Without any password that the URL holds."""
    return f"{request.url.scheme}://{request.url.netloc.decode()}"
