"""The console's files. They hold no secret, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

ASSETS = "/console/"
_FILES = StaticFiles(directory=Path(__file__).parent.parent / "console")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    # Checked at each load, so that an upgrade never mixes old modules with new ones.
    "cache-control": "no-cache",
}


@router.get("/")
async def page(request: Request) -> Response:
    return await asset(request, "index.html")


@router.get(ASSETS + "{name:path}")
async def asset(request: Request, name: str) -> Response:
    response = await _FILES.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response
