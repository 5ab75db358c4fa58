"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from same_server.api import checkpoints, console, errors, status, tasks
from same_server.api.guard import NEEDS_KEY, Guard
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
    for module in (chat, responses, models, tasks, checkpoints):
        app.include_router(module.router, dependencies=NEEDS_KEY)
    for module in (status, console):
        app.include_router(module.router)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, errors.handle)
    app.add_middleware(Guard, keys=service.keys, settings=service.settings)
    return app
