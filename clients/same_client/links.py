"""The two ways to wait for a socket, a file or a clock. Nothing else differs between clients."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol, TypeVar

import httpx

from same_client.hosts import is_loopback

Result = TypeVar("Result")


class Link(Protocol):
    @property
    def http(self) -> httpx.Client | httpx.AsyncClient: ...

    async def send(self, request: httpx.Request) -> httpx.Response:
        """Returns once the headers have come."""

    def receive(self, response: httpx.Response) -> AsyncIterator[bytes]: ...

    async def release(self, response: httpx.Response) -> None: ...

    def file_body(
        self, chunks: Iterator[bytes], sent: Callable[[], object]
    ) -> httpx.SyncByteStream | httpx.AsyncByteStream:
        """A request's body from chunks that are read from disk. Calls `sent` after each."""

    async def on_disk(self, work: Callable[[], Result]) -> Result: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


def http_options(url: str, key: str | None) -> dict[str, Any]:
    address = httpx.URL(url)
    return {
        "base_url": address,
        "headers": {"authorization": f"Bearer {key.strip()}".encode()} if key else {},
        # A large dataset is checked whole before the server answers.
        "timeout": httpx.Timeout(3600, connect=10),
        # A proxy cannot reach this machine, and must not be shown its key.
        "trust_env": not is_loopback(address.host),
        # Certificates are slow to load. Plain HTTP gets a context that trusts none.
        "verify": address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    }


class AsyncLink:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def send(self, request: httpx.Request) -> httpx.Response:
        return await self.http.send(request, stream=True)

    def receive(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return response.aiter_bytes()

    async def release(self, response: httpx.Response) -> None:
        await response.aclose()

    def file_body(
        self, chunks: Iterator[bytes], sent: Callable[[], object]
    ) -> httpx.AsyncByteStream:
        class Body(httpx.AsyncByteStream):
            async def __aiter__(self) -> AsyncIterator[bytes]:
                while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
                    yield chunk
                    sent()

        return Body()

    async def on_disk(self, work: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(work)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self.http.aclose()


class BlockingLink:
    """Its coroutines block and never suspend, so they run to their end with no event loop."""

    def __init__(self, http: httpx.Client) -> None:
        self.http = http

    async def send(self, request: httpx.Request) -> httpx.Response:
        return self.http.send(request, stream=True)

    def receive(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return _Awaited(response.iter_bytes())

    async def release(self, response: httpx.Response) -> None:
        response.close()

    def file_body(
        self, chunks: Iterator[bytes], sent: Callable[[], object]
    ) -> httpx.SyncByteStream:
        class Body(httpx.SyncByteStream):
            def __iter__(self) -> Iterator[bytes]:
                for chunk in chunks:
                    yield chunk
                    sent()

        return Body()

    async def on_disk(self, work: Callable[[], Result]) -> Result:
        return work()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self.http.close()


class _Awaited(AsyncIterator[bytes]):
    """Not a generator, which a loop that happens to be running would take it on itself to close."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    async def __anext__(self) -> bytes:
        if (chunk := next(self._chunks, None)) is None:
            raise StopAsyncIteration
        return chunk
