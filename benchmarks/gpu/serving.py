"""The engine's rows: requests go through its thread, its scheduler and the gate."""

import statistics
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmarks.gpu.workload import (
    PICTURE_START,
    Figures,
    Workload,
    median_seconds,
    random_prompt,
)
from same_server.engine.bank import pack_route
from same_server.engine.engine import Engine
from same_server.engine.pictures import Encoded
from same_server.engine.sampling import Chooser, Sampling
from same_server.engine.sequence import PackedRoute, PictureSpan, Sequence, Token
from same_train.chat import Picture
from same_train.gate.choice import Gate
from same_train.gate.features import Features, Query
from same_train.gate.fitting import fit_profile
from same_train.route_weights import RouteWeights


class Answer:
    """Its tokens, and when each came."""

    def __init__(self, prompt: list[int]) -> None:
        self.prompt = prompt
        self.tokens: list[Token] = []
        self.times: list[float] = []
        self._error: Exception | None = None
        self._ended = threading.Event()

    def receive(self, token: Token | Exception) -> None:
        if isinstance(token, Exception):
            self._error = token
        else:
            self.tokens.append(token)
            self.times.append(time.perf_counter())
        if isinstance(token, Exception) or token.finish:
            self._ended.set()

    def wait(self) -> "Answer":
        self._ended.wait()
        if self._error:
            raise self._error
        return self


class Client:
    def __init__(self, engine: Engine, workload: Workload, route: RouteWeights) -> None:
        self.engine, self.workload, base = engine, workload, engine.base
        side = base.pixels.preparation.size
        self.pixels = np.random.default_rng(0).standard_normal((3, side, side), np.float32)
        # Each task has a row of the bank to itself, so equal numbers cost what others would.
        packed = pack_route("", route, base.backend)
        self.routes = [replace(packed, key=f"task {n}") for n in range(workload.loaded_tasks)]
        self._gate = _random_gate(workload.tasks, base.shape.hidden)

    def encode(self) -> Encoded:
        return Encoded.of(self.engine.encode_picture(self.pixels).result())

    def submit(
        self, picture: Encoded, route: PackedRoute | None, length: int, logprobs: int | None = None
    ) -> Answer:
        features = picture.features
        answer = Answer(random_prompt(self.workload, self.engine.base))
        span = PictureSpan(PICTURE_START, PICTURE_START + len(features), uuid.uuid4().hex, features)
        chooser = Chooser(Sampling(temperature=0, ignore_eos=True, logprobs=logprobs))
        tokens, end = list(answer.prompt), len(answer.prompt) + length
        self.engine.submit(Sequence(tokens, end, answer.receive, chooser, route, (span,)))
        return answer

    def ask(self, number: int = 0) -> None:
        """A whole request, from pixels. A random model has no right task, so `number` names it."""
        workload, picture = self.workload, self.encode()
        question = random_prompt(workload, self.engine.base)[-workload.question :]
        text = self.engine.probe(question).result()
        self._gate.choose(Features(text, None, picture.pooled))
        self.submit(picture, self.routes[number % workload.tasks], workload.answer).wait()

    def step_times(self, batch: int, tasks: int, steps: int) -> list[float]:
        """Of the steps in which the whole batch was decoding. No tasks means the base model."""
        picture = self.encode()
        routes: list[PackedRoute | None] = [*self.routes[:tasks]] or [None]
        answers = [self.submit(picture, routes[n % len(routes)], steps) for n in range(batch)]
        first = max(answer.wait().times[0] for answer in answers)
        last = min(answer.times[-1] for answer in answers)
        return [b - a for a, b in pairwise(answers[-1].times) if first <= a and b <= last]

    def step(self, batch: int, tasks: int) -> float:
        return statistics.median(self.step_times(batch, tasks, self.workload.timed_steps))


def measure(client: Client) -> Figures:
    workload = client.workload
    batch, tasks, requests = workload.batch, workload.tasks, workload.repeats * workload.batch
    lone, full, base = client.step(1, 1), client.step(batch, tasks), client.step(batch, 0)
    figures = {
        "lone step": 1e3 * lone,
        "full step": 1e3 * full,
        "request": 1e3 * median_seconds(client.ask, 3 * workload.repeats),
        "routing, lone": 100 * (lone / client.step(1, 0) - 1),
        "routing, one task": 100 * (client.step(batch, 1) / base - 1),
        "routing, many tasks": 100 * (full / base - 1),
    }
    with ThreadPoolExecutor(batch) as callers:
        seconds = median_seconds(lambda: list(callers.map(client.ask, range(requests))), 1)
    figures["load"] = requests / seconds

    picture = client.encode()
    for answer in [client.submit(picture, route, 1) for route in client.routes]:
        answer.wait()
    figures["routing, loaded"] = 100 * (client.step(batch, tasks) / base - 1)
    return figures


def _random_gate(tasks: int, hidden: int) -> Gate:
    """What a choice costs depends on the sizes of the profiles, not on their numbers."""
    normal = np.random.default_rng(0).standard_normal
    queries = [Query(f"Question {n}?", "", Picture(bytes([n]))) for n in range(256)]
    profile = fit_profile(
        queries,
        lambda texts: normal((len(texts), hidden), np.float32),
        lambda picture: normal(hidden, np.float32),
    )
    return Gate((f"task {n}", profile) for n in range(tasks))
