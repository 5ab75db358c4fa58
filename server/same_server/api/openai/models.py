"""GET /v1/models"""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from same_server.api.transport import ModelRoute, TheModel

router = APIRouter(prefix="/v1/models", tags=["OpenAI"], route_class=ModelRoute)


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "same-serve"
    max_model_len: int


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("")
async def list_models(host: TheModel) -> ModelList:
    tasks = host.catalog.active.manifest.tasks
    names = ["same", "same:base", *(f"same:{task.name}" for task in tasks)]
    return ModelList(data=[await get_model(host, name) for name in names])


@router.get("/{name:path}")
async def get_model(host: TheModel, name: str) -> Model:
    target = await host.answerer.router.target(name)
    created = int(target.served.manifest.created.timestamp())
    return Model(id=name, created=created, max_model_len=host.engine.context)
