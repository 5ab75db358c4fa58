"""Reading JSON bodies, sending event streams, and noticing that a client has gone."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import Annotated, Any, TypeVar

import pydantic_core
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from same_server.api.errors import describe
from same_server.host import ModelHost
from same_server.service import Service
from same_server.settings import Settings
from same_train.errors import InvalidInput, TooLarge
from same_train.nesting import nests_past

Result = TypeVar("Result")

_STALLED_SECONDS = 300  # a reader that takes nothing for so long is dropped
_QUICK_BYTES = 2**16  # a body that is parsed sooner than a thread would wake


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _model(request: Request) -> ModelHost:
    return request.app.state.host


TheService = Annotated[Service, Depends(_service)]
# For a `ModelRoute`.
TheModel = Annotated[ModelHost, Depends(_model)]
Relay = Callable[[Request], Awaitable[Response]]


class _JsonRequest(Request):
    async def json(self) -> Any:
        body, settings = await self.body(), self.app.state.host.settings
        if len(body) < _QUICK_BYTES:
            return _parse(body, settings)
        return await asyncio.to_thread(_parse, body, settings)


def _parse(body: bytes, settings: Settings) -> Any:
    # Unlike the standard parser, this one refuses NaN and half a Unicode character.
    try:
        value = pydantic_core.from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(f"The body is not valid JSON: {error}.") from error
    for name in ("messages", "input") if isinstance(value, dict) else ():
        if isinstance(value.get(name), list) and len(value[name]) > settings.max_messages:
            raise TooLarge(f"There are more than {settings.max_messages} messages (max_messages).")
    if nests_past(value, settings.max_json_depth):
        raise TooLarge(f"The JSON nests more than {settings.max_json_depth} deep (max_json_depth).")
    return value


class ModelRoute(APIRoute):
    """Runs where the model is, so a coordinator relays it with its body unparsed."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            if relay := request.app.state.relay:
                return await relay(request)
            # The body is JSON whatever the Content-Type, which `curl -d` gets wrong.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handler(_JsonRequest(request.scope, request.receive))

        return handle


async def until_hangup(receive: Receive, work: Awaitable[Result]) -> Result:
    """Cancels `work` as soon as the client has gone. The body must have been read."""

    async def hangup() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(hangup())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


def event(data: object, name: str | None = None) -> bytes:
    head = f"event: {name}\n" if name else ""
    return head.encode() + b"data: " + pydantic_core.to_json(data) + b"\n\n"


class EventStream(Response):
    """Headers wait for the first event, so an error before it is still an ordinary response."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncGenerator[bytes, None], status_code: int = 200) -> None:
        self._events, self.status_code, self.background = events, status_code, None
        self.init_headers({"cache-control": "no-cache", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await until_hangup(receive, self._send_all(send))

    async def _send_all(self, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            try:
                async with asyncio.timeout(_STALLED_SECONDS):
                    await send({"type": "http.response.body", "body": body, "more_body": more})
            except TimeoutError:
                raise ClientDisconnect from None

        async with aclosing(self._events) as events:
            first, last = await anext(events), b""
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await write(first)
            try:
                async for body in events:
                    await write(body)
            except ClientDisconnect:
                raise
            except Exception as error:
                last = event(describe(error)[1])
        await write(last, more=False)


STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {EventStream.media_type: {}}}}
