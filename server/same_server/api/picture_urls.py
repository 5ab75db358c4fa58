"""Pictures that a request names by URL."""

import asyncio
import ipaddress
import socket
from contextlib import aclosing, suppress
from functools import cache
from ssl import SSLContext

import httpx

from same_server.settings import Settings
from same_train.errors import InvalidPicture, TooLarge
from same_train.pictures import bytes_from_base64

_REDIRECTS = 5
_TIMEOUT = httpx.Timeout(None, connect=5)  # so that a second address gets its turn


class PictureReader:
    """For one request. All that it fetches shares one deadline and one cap on bytes."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._room = settings, settings.max_request_bytes
        self._deadline = asyncio.get_running_loop().time() + settings.fetch_seconds

    async def read(self, url: str) -> bytes:
        if url[:5].lower() == "data:":
            return await asyncio.to_thread(bytes_from_base64, url.partition(",")[2])
        try:
            async with asyncio.timeout_at(self._deadline):
                return await self._fetch(httpx.URL(url))
        except TimeoutError:
            seconds = self._settings.fetch_seconds
            raise InvalidPicture(f"not fetched within {seconds:g} s (fetch_seconds)") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, OverflowError) as error:
            raise InvalidPicture(
                f"the URL could not be fetched ({type(error).__name__})"
            ) from error

    async def _fetch(self, url: httpx.URL) -> bytes:
        for _ in range(_REDIRECTS + 1):
            async with (
                httpx.AsyncClient(verify=_trust(), trust_env=False, timeout=_TIMEOUT) as client,
                aclosing(await self._get(client, url)) as response,
            ):
                if not response.has_redirect_location:
                    return await self._body(response)
                url = url.join(response.headers["location"])
        raise InvalidPicture(f"the URL redirects more than {_REDIRECTS} times")

    async def _get(self, client: httpx.AsyncClient, url: httpx.URL) -> httpx.Response:
        """Connects to the addresses that were checked, which leaves a name no time to change."""
        headers = {"host": url.netloc.decode(), "accept-encoding": "identity"}
        extensions = {"sni_hostname": url.raw_host.decode()}
        for address in await self._addresses(url):
            pinned = url.copy_with(host=address)
            request = client.build_request("GET", pinned, headers=headers, extensions=extensions)
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await client.send(request, stream=True)
        raise InvalidPicture("no connection could be made to the URL's host")

    async def _addresses(self, url: httpx.URL) -> list[str]:
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise InvalidPicture("a picture's URL starts with data:, http:// or https://")
        found = await asyncio.get_running_loop().getaddrinfo(
            url.raw_host.decode(), None, type=socket.SOCK_STREAM
        )
        addresses = [str(entry[4][0]) for entry in found]
        allowed = {host.strip().lower() for host in self._settings.fetch_private_hosts.split(",")}
        if url.host not in allowed and not all(map(is_public, addresses)):
            raise InvalidPicture(
                "the URL leads to a private or local address (fetch_private_hosts)"
            )
        return addresses

    async def _body(self, response: httpx.Response) -> bytes:
        if response.status_code != 200:
            raise InvalidPicture(f"the URL answered with status {response.status_code}")
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            self._room -= len(chunk)
            if self._room < 0:
                limit = self._settings.max_request_bytes
                raise TooLarge(f"the pictures are over {limit} bytes (max_request_bytes)")
        return bytes(body)


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address.sixtofour or address
    # The reserved ranges include the other ways of writing an IPv4 address in IPv6.
    return address.is_global and not (address.is_multicast or address.is_reserved)


@cache
def _trust() -> SSLContext:
    return httpx.create_ssl_context()
