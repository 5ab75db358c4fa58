"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from same_server.api import checkpoints, console, docs, errors, status, tasks
from same_server.api.guard import NEEDS_KEY, Guard
from same_server.api.openai import chat, models, responses
from same_server.api.transport import Relay
from same_server.host import Host, ModelHost
from same_server.service import Service


def create_app(service: Service, relay: Relay | None = None) -> FastAPI:
    """`relay` takes the requests to /v1/ when the model is in other processes."""
    app = FastAPI(
        title="same-serve",
        version=version("same-serve"),
        lifespan=lambda app: service.running(),
        docs_url=None,
        redoc_url=None,
        responses=errors.DOCUMENTED,
    )
    app.state.service = service
    _add_model_routes(app, service.host, relay)
    for module in (tasks, checkpoints):
        app.include_router(module.router, dependencies=NEEDS_KEY)
    for module in (status, console, docs):
        app.include_router(module.router)
    app.add_middleware(Guard, keys=service.keys, settings=service.settings)
    return app


def create_replica_app(host: ModelHost) -> FastAPI:
    """For relayed requests, which the coordinator has guarded."""
    app = FastAPI(openapi_url=None, exception_handlers={Exception: errors.handle})
    _add_model_routes(app, host, relay=None)
    return app


def _add_model_routes(app: FastAPI, host: Host, relay: Relay | None) -> None:
    app.state.host, app.state.relay = host, relay
    for module in (chat, responses, models):
        app.include_router(module.router, dependencies=NEEDS_KEY)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, errors.handle)
