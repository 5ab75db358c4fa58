"""What every request passes before a byte of its body is read."""

import logging
import re
import secrets
import time
from urllib.parse import urlsplit

from fastapi import Depends
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from same_client.hosts import is_loopback
from same_server.api.console import ASSETS
from same_server.api.errors import respond
from same_server.keys import Keys
from same_server.logs import request_id
from same_server.settings import Settings
from same_train.errors import Forbidden, NotFound, TooLarge, Unauthorized

logger = logging.getLogger(__name__)

# Any path that is neither named here nor one of the console's files needs the admin key.
PUBLIC = ("/", "/health", "/docs", "/openapi.json")
FOR_CHAT = ("/v1/", "/metrics")
# This only tells the OpenAPI pages about the key.
NEEDS_KEY = [Depends(HTTPBearer(auto_error=False))]
_UPLOADS = ("/tasks", "/tasks/preview")
_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys, settings: Settings) -> None:
        self._app, self._keys, self._settings = app, keys, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, started, status = Headers(scope=scope), time.perf_counter(), None
        given = headers.get("x-request-id", "")
        own_id = given if _REQUEST_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        request_id.set(own_id)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = own_id
            await send(message)

        try:
            self._authorise(scope["path"], headers)
            await self._app(scope, self._limited(scope["path"], headers, receive), send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = respond(error)
            if status is None:
                await response(scope, receive, send_with_id)
        if scope["method"] != "GET" or status != 200:
            # The route's pattern, since a path itself is the user's text.
            route, seconds = (
                getattr(scope.get("route"), "path", None),
                time.perf_counter() - started,
            )
            fields = {"method": scope["method"], "route": route, "status": status or 499}
            logger.info("Request.", extra={"fields": fields | {"seconds": round(seconds, 3)}})

    def _authorise(self, path: str, headers: Headers) -> None:
        if path in PUBLIC or path.startswith(ASSETS):
            return
        if path in ("/chat/completions", "/responses", "/models"):
            raise NotFound(f"The path is /v1{path}. End the client's base URL with /v1.")
        as_admin = not path.startswith(FOR_CHAT)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        presented = key.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        if not self._keys.admit(presented, as_admin):
            name, file = (
                ("SAME_ADMIN_KEY", "admin.key") if as_admin else ("SAME_API_KEY", "api.key")
            )
            raise Unauthorized(
                f"Send 'Authorization: Bearer KEY' with the server's {name}. If that was not set, "
                f"the key is in {file} in the server's data directory."
            )
        if self._keys.api is None and not as_admin and not _from_this_machine(headers):
            raise Forbidden(
                "With no SAME_API_KEY, the server answers only to a loopback host name, and to no "
                "web page of another origin. Set SAME_API_KEY to lift that."
            )

    def _limited(self, path: str, headers: Headers, receive: Receive) -> Receive:
        setting = "max_upload_bytes" if path in _UPLOADS else "max_request_bytes"
        limit, received = getattr(self._settings, setting), 0

        def check(size: int) -> None:
            if size > limit:
                raise TooLarge(f"The body is over the limit of {limit} bytes ({setting}).")

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            check(received := received + len(message.get("body", b"")))
            return message

        check(int(headers.get("content-length", 0)))
        return counted


def _from_this_machine(headers: Headers) -> bool:
    """A page elsewhere shows in Origin, or, if its name was pointed at this machine, in Host."""
    host, origin = headers.get("host", ""), headers.get("origin")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
        return local and (origin is None or urlsplit(origin).netloc == host)
    except ValueError:
        return False
