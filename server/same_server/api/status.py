"""Health and metrics."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from same_server.api.guard import NEEDS_KEY
from same_server.api.transport import TheService

router = APIRouter(tags=["status"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/health")
async def health(service: TheService) -> Health:
    """200 only while the server can answer."""
    await service.host.check_health()
    return Health()


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    dependencies=NEEDS_KEY,
)
async def metrics(service: TheService) -> Response:
    collector = await service.host.collector()
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)
