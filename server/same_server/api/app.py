"""The FastAPI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from same_server.api import checkpoints, errors, status, tasks
from same_server.api.guard import Guard
from same_server.api.openai import chat, models, responses
from same_server.service import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="same-serve",
        version=version("same-serve"),
        lifespan=lambda app: service.running(),
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        responses=errors.DOCUMENTED,
    )
    app.state.service = service
    # This only tells the OpenAPI pages about the key. The guard is what checks it.
    bearer = [Depends(HTTPBearer(auto_error=False))]
    for module in (chat, responses, models, tasks, checkpoints):
        app.include_router(module.router, dependencies=bearer)
    app.include_router(status.router)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, errors.handle)
    app.add_middleware(Guard, keys=service.keys, settings=service.settings)
    return app
