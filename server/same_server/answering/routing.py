"""Encodes a request's pictures, and settles which route answers it."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from same_server.answering.catalog import Catalog, Served
from same_server.answering.recent import Recent
from same_server.engine.capacity import PICTURES_AHEAD
from same_server.engine.engine import Engine
from same_server.engine.pictures import Encoded
from same_server.engine.sequence import PackedRoute
from same_train.chat import Picture
from same_train.checkpoints.manifest import Task
from same_train.errors import UnknownModel
from same_train.gate.choice import Choice
from same_train.gate.features import Features, Query, Vector, probe_tokens

_MODEL_NAME = re.compile(r"same(?::([\w-]+))?(?:@(\w+))?", re.ASCII)
_PICTURE_BYTES = {"cpu": 64 * 2**20, "cuda": 2**30}
_TEXT_BYTES = 8 * 2**20
_DECODING_THREADS = 4


@dataclass(frozen=True)
class Target:
    """What a model name means."""

    served: Served
    task: Task | None
    gated: bool


class Router:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine, self._catalog = engine, catalog
        self._pictures: Recent[Encoded] = Recent(_PICTURE_BYTES[engine.base.backend.device.type])
        self._texts: Recent[Vector] = Recent(_TEXT_BYTES)
        self._decoders = ThreadPoolExecutor(
            _DECODING_THREADS, "pictures", torch.set_num_threads, (1,)
        )
        self._ahead = asyncio.Semaphore(PICTURES_AHEAD)

    async def target(self, model: str) -> Target:
        match = _MODEL_NAME.fullmatch(model)
        name, checkpoint = match.groups() if match else (None, None)
        served = await self._catalog.checkpoint(checkpoint) if checkpoint else self._catalog.active
        task = served.manifest.task(name) if name else None
        if not match or (name not in (None, "base") and task is None):
            raise UnknownModel(
                f"The model {model[:100]!r} does not exist. Ask for 'same', 'same:base' or "
                "'same:TASK'; GET /v1/models lists them.",
                param="model",
            )
        return Target(served, task, gated=name is None)

    async def encode(self, picture: Picture) -> Encoded:
        """Once, for the gate and the prompt alike."""
        if (encoded := self._pictures.get(picture.digest)) is None:
            async with self._ahead:
                decoding = self._decoders.submit(self._engine.base.pixels, picture)
                encoding = self._engine.encode_picture(await asyncio.wrap_future(decoding))
                features = await asyncio.wrap_future(encoding)
                encoded = await asyncio.wrap_future(self._decoders.submit(Encoded.of, features))
            self.remember(picture, encoded)
        return encoded

    async def choose(self, served: Served, query: Query, picture: Vector | None) -> Choice:
        if served.corrected and (task := served.corrected.get(query.key)):
            return Choice(task, 1.0)
        if not served.gate.could_match(query):
            return Choice(None, 1.0)
        reads_system = query.system and served.gate.reads_system
        system = await self._read(query.system) if reads_system else None
        text = await self._read(query.text)
        return served.gate.choose(Features(text, system, picture, query.shown_before))

    async def route(
        self, served: Served, task: Task, query: Query, picture: Vector | None
    ) -> PackedRoute:
        index = 0
        if branches := served.branches.get(task.name):
            features = Features(await self._read(query.text), None, picture)
            index = branches.route(query, features)
        return await self._catalog.route(task.routes[index])

    def remember(self, picture: Picture, encoded: Encoded) -> None:
        self._pictures.put(picture.digest, encoded, encoded.features.nbytes)

    async def _read(self, text: str) -> Vector:
        tokens = await asyncio.to_thread(probe_tokens, self._engine.base.renderer, text)
        if (vector := self._texts.get(key := repr(tokens))) is None:
            vector = await asyncio.wrap_future(self._engine.probe(tokens))
            self._texts.put(key, vector, vector.nbytes + len(key))
        return vector
