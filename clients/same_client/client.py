"""The two clients: the same calls, over a link that suspends or over one that blocks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

import httpx

from same_client.calls import Calls
from same_client.links import AsyncLink, BlockingLink, http_options
from same_client.messages import ChatPiece, user_message

__all__ = ["DEFAULT_URL", "AsyncClient", "ChatPiece", "Client", "user_message"]

DEFAULT_URL = "http://127.0.0.1:8000"
_RETRIES = 3

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class AsyncClient(Calls):
    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
        retries: int = _RETRIES,
    ) -> None:
        http = httpx.AsyncClient(transport=transport, **http_options(url, key))
        super().__init__(AsyncLink(http), retries)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _finished(work: Awaitable[Result]) -> Result:
    try:
        work.__await__().send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("A call waited for something other than its link.")


def _blocking(
    call: Callable[Concatenate[Calls, Arguments], Awaitable[Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @wraps(call)
    def run(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return _finished(call(self._calls, *args, **kwargs))

    return run


def _iterating(
    call: Callable[Concatenate[Calls, Arguments], AsyncGenerator[Result, None]],
) -> Callable[Concatenate["Client", Arguments], Generator[Result, None, None]]:
    @wraps(call)
    def run(
        self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Generator[Result, None, None]:
        items = call(self._calls, *args, **kwargs)
        try:
            while (item := _finished(anext(items, None))) is not None:
                yield item
        finally:
            _finished(items.aclose())

    return run


class Client:
    """Uses no event loop and no thread, so it also works where a loop is running."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        transport: httpx.BaseTransport | None = None,
        retries: int = _RETRIES,
    ) -> None:
        http = httpx.Client(transport=transport, **http_options(url, key))
        self._calls = Calls(BlockingLink(http), retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    chat = _iterating(Calls.chat)
    follow = _iterating(Calls.follow)
    learn = _blocking(Calls.learn)
    preview = _blocking(Calls.preview)
    wait = _blocking(Calls.wait)
    jobs = _blocking(Calls.jobs)
    job = _blocking(Calls.job)
    cancel = _blocking(Calls.cancel)
    retry = _blocking(Calls.retry)
    delete = _blocking(Calls.delete)
    checkpoints = _blocking(Calls.checkpoints)
    activate = _blocking(Calls.activate)
    wait_until_ready = _blocking(Calls.wait_until_ready)
    close = _blocking(Calls.close)
