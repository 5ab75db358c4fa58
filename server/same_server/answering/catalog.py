"""What can be served right now, following the store's active pointer."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from same_server.answering.recent import Recent
from same_server.engine.bank import pack_route
from same_server.engine.sequence import PackedRoute
from same_train.checkpoints.manifest import Manifest, Route
from same_train.checkpoints.store import Pointer, Store
from same_train.errors import BadCheckpoint, NotFound, UnknownModel
from same_train.gate.branches import Branches
from same_train.gate.choice import Gate
from same_train.models.loading import BaseModel
from same_train.route_weights import load_route

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_HOST_BYTES = {"cpu": 512 * 2**20, "cuda": 16 * 2**30}  # of packed routes
_OLDER_CHECKPOINTS = 4


@dataclass(frozen=True)
class Served:
    """A checkpoint that has been checked. A request holds one from its start to its end."""

    id: str
    manifest: Manifest
    gate: Gate
    branches: dict[str, Branches]  # of the tasks with several routes
    corrected: dict[int, str]  # the task of each request that was corrected, by the request's key


class Catalog:
    def __init__(
        self,
        store: Store,
        base: BaseModel,
        chore: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._store, self._base, self._chore = store, base, chore
        self._routes: Recent[PackedRoute] = Recent(_HOST_BYTES[base.backend.device.type])
        # One thread, with no helpers of its own, so that a swap leaves the engine its cores.
        self._loader = ThreadPoolExecutor(1, "loader", torch.set_num_threads, (1,))
        self._older: dict[str, Served] = {}
        self._checked: set[str] = set()
        self._pointer = Pointer()
        self.active: Served
        store.start(base.foundation)
        self._follow()

    async def refresh(self) -> None:
        """Returns once what the store says is what new requests get."""
        await self._load(self._follow)

    async def activate(self, prefix: str) -> Served:
        def check_then_point() -> Served:
            served = self._open(self._store.find(prefix))
            self._store.activate(served.id)
            self._follow()
            return served

        return await self._load(check_then_point)

    async def checkpoint(self, prefix: str) -> Served:
        if self.active.id == prefix:
            return self.active
        try:
            return await self._load(self._open_older, prefix)
        except NotFound as error:
            raise UnknownModel(str(error), param="model") from error

    async def route(self, route: Route) -> PackedRoute:
        return self._routes.get(route.key) or await self._load(self._route, route)

    async def _load(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._loader.submit(work, *arguments))

    def _follow(self) -> None:
        pointer = self._store.pointer()
        if pointer == self._pointer or pointer.active is None:
            return
        self._older.clear()
        try:
            self.active = self._open(pointer.active)
        except BadCheckpoint as error:
            self.active = self._open_before(pointer.active, error)
            logger.error("%s Serving checkpoint %s instead.", error, self.active.id)
            self._store.activate(self.active.id, instead_of=pointer.active)
        self._pointer = pointer
        fields = {"checkpoint": self.active.id, "tasks": len(self.active.manifest.tasks)}
        logger.info("Serving a checkpoint.", extra={"fields": fields})

    def _open_before(self, damaged: str, error: BadCheckpoint) -> Served:
        """The nearest ancestor that opens. If its line is lost, the newest checkpoint that does."""
        history, checkpoint = self._store.history(), damaged
        while history:
            parent = history.pop(checkpoint).parent if checkpoint in history else None
            checkpoint = parent if parent in history else next(reversed(history), damaged)
            try:
                return self._open(checkpoint)
            except BadCheckpoint as further:
                logger.error("%s", further)
        raise error

    def _open_older(self, prefix: str) -> Served:
        self._follow()
        checkpoint = self._store.find(prefix)
        served = self._older.pop(checkpoint, None) or self._open(checkpoint)
        self._older = dict([*self._older.items(), (checkpoint, served)][-_OLDER_CHECKPOINTS:])
        return served

    def _open(self, checkpoint: str) -> Served:
        with self._chore():
            return self._check(checkpoint)

    def _check(self, checkpoint: str) -> Served:
        manifest = self._store.manifest(checkpoint)
        manifest.require(self._base.foundation, checkpoint)
        tasks, store = manifest.tasks, self._store
        routes = {route.key: route for task in tasks for route in task.routes}
        try:
            for digest in manifest.files - self._checked:
                store.verified(digest)
            for key in routes.keys() - self._checked:
                self._route(routes[key])
            gate = Gate(store.profiles(tasks))
            branches = {
                task.name: Branches.load(store.arrays(task.branches)).ready()
                for task in tasks
                if task.branches and len(task.routes) > 1
            }
        except BadCheckpoint as error:
            raise BadCheckpoint(f"Checkpoint {checkpoint} cannot be served. {error}") from error
        self._checked |= manifest.files | routes.keys()
        corrected = {
            key: task.name
            for task in tasks
            if task.gates and task.name in branches
            for key in branches[task.name].pins[:, 0].tolist()
        }
        return Served(checkpoint, manifest, gate, branches, corrected)

    def _route(self, stored: Route) -> PackedRoute:
        base, key = self._base, stored.key
        if route := self._routes.get(key):
            return route
        with self._chore():
            weights = load_route(self._store, stored, base.shape, base.foundation.rank)
            route = pack_route(key, weights, base.backend)
        size = sum(b.nbytes for layer in route.parts for _, buffers in layer for b in buffers)
        self._routes.put(key, route, size)
        return route
