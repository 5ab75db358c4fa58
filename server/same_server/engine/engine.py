"""The engine's thread: take requests, schedule, run, deliver."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
from torch import Tensor

from same_kernels.interface import PAGE
from same_server.engine.capacity import PROBE_BATCH, Capacity
from same_server.engine.runner import Launch, Pick, Runner
from same_server.engine.scheduler import Scheduler
from same_server.engine.sequence import Finish, Sequence, Token
from same_train.errors import SameError, Unavailable
from same_train.gate.features import Vector
from same_train.models.loading import BaseModel, Weights
from same_train.models.pixels import Pixels

logger = logging.getLogger(__name__)


class Engine:
    """Any thread may call its public methods. All tensor work happens on its own.

    `on_turn` is called on that thread before each piece of work, with True, and with False
    when there is none left. With `overlap`, the default on a GPU, the host prepares and launches
    a step before it reads the tokens of the one before.
    """

    def __init__(
        self,
        base: BaseModel,
        weights: Weights,
        capacity: Capacity,
        on_turn: Callable[[bool], None] = lambda busy: None,
        overlap: bool | None = None,
    ) -> None:
        self.base = base
        self._runner = Runner(base, weights, capacity, self._advance)
        self._overlap = base.backend.device.type == "cuda" if overlap is None else overlap
        # A guess needs the token before it, which an overlapped step does not have yet.
        pages, drafted = self._runner.pages, 0 if self._overlap else capacity.draft_tokens
        self.scheduler = Scheduler(
            pages, capacity.routes, capacity.sequences, capacity.step_tokens, drafted
        )
        self.context = min(base.shape.context, pages * PAGE)
        self.generated = 0  # tokens, in all
        self.guessed = 0  # of those, the ones that took no step of their own
        self._on_turn = on_turn
        self._inbox: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()
        self._pictures: deque[tuple[Pixels, Future[Tensor]]] = deque()
        self._probes: deque[tuple[list[int], Future[Vector]]] = deque()
        self._launch: Launch | None = None
        self._stopping, self._stopped, self._gatekeeper = False, False, threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return not self._stopped

    def submit(self, sequence: Sequence) -> None:
        chooser = sequence.chooser
        sampling = chooser.sampling
        sequence.drafts = sampling.greedy and not (chooser.needs_history or sampling.ignore_eos)
        self._post(partial(self.scheduler.add, sequence))

    def abort(self, sequence: Sequence) -> None:
        if not sequence.finished:
            self._inbox.put(partial(self._finish, sequence))

    def encode_picture(self, pixels: Pixels) -> Future[Tensor]:
        return self._queue(self._pictures, pixels)

    def probe(self, tokens: list[int]) -> Future[Vector]:
        return self._queue(self._probes, tokens)

    def close(self) -> None:
        self._stopping = True
        self._inbox.put(lambda: None)
        self._thread.join()

    def _queue(self, chores: deque[tuple[Any, Future[Any]]], argument: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._post(partial(chores.append, (argument, future)))
        return future

    def _post(self, action: Callable[[], Any]) -> None:
        with self._gatekeeper:
            if self._stopped:
                raise Unavailable("The engine has stopped.")
            self._inbox.put(action)

    def _serve(self) -> None:
        try:
            with torch.inference_mode():
                while not self._stopping:
                    self._turn()
        except Exception:
            logger.exception("The engine failed.")
        finally:
            self._fail_open_work()

    def _turn(self) -> None:
        scheduler = self.scheduler
        if not any(
            (scheduler.running, scheduler.waiting, self._pictures, self._probes, self._launch)
        ):
            self._on_turn(False)
            self._inbox.get()()
        self._advance()
        # One picture a turn, and on a CPU a step after each of its layers, so that streams go on.
        if pictures := _wanted(self._pictures, 1):
            _settle(pictures, lambda pixels: [self._runner.encode_picture(pixels[0])])

    def _advance(self) -> None:
        self._read_inbox()
        self._on_turn(True)
        if probes := _wanted(self._probes, PROBE_BATCH):
            _settle(probes, self._runner.probe)
            self._read_inbox()
        self._step()

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            self._inbox.get()()

    def _step(self) -> None:
        if self._launch and any(sequence.chooser.needs_history for sequence in self._launch.rows):
            self._deliver()
        step = self.scheduler.schedule()
        launch = self._runner.launch(step, self._launch) if step.chunks else None
        self._deliver()
        self._launch = launch
        if not self._overlap:
            self._deliver()

    def _deliver(self) -> None:
        launch, self._launch = self._launch, None
        for pick in launch.picks() if launch else ():
            if not pick.sequence.finished:
                self._accept(pick)

    def _accept(self, pick: Pick) -> None:
        sequence, finish = pick.sequence, self._finish_reason(pick)
        if pick.position == len(sequence.tokens):  # it follows a right guess
            sequence.computed += 1
            self.guessed += 1
        sequence.tokens[pick.position : pick.position + 1] = [pick.token]
        self.generated += 1
        if finish == "stop" and sequence.route and sequence.drafts:
            sequence.route.answers.add(sequence.tokens[sequence.prompt_length :])
        if finish:
            self._finish(sequence)
        try:
            sequence.chooser.accept(pick.token)
        except SameError as error:
            self._finish(sequence)
            sequence.deliver(error)
        else:
            sequence.deliver(Token(pick.token, finish, pick.logprob, pick.alternatives))

    def _finish_reason(self, pick: Pick) -> Finish | None:
        ends = pick.token == self.base.renderer.end_token
        if ends and not pick.sequence.chooser.sampling.ignore_eos:
            return "stop"
        return "length" if pick.position + 1 >= pick.sequence.max_length else None

    def _finish(self, sequence: Sequence) -> None:
        sequence.finished = True
        self.scheduler.remove(sequence)

    def _fail_open_work(self) -> None:
        with self._gatekeeper:
            self._stopped = True
        self._read_inbox()
        error = Unavailable("The engine has stopped.")
        for sequence in [*self.scheduler.running, *self.scheduler.waiting]:
            self._finish(sequence)
            sequence.deliver(error)
        for chores in (self._pictures, self._probes):
            for _, future in _wanted(chores, len(chores)):
                future.set_exception(error)
        self._on_turn(False)


Chores = list[tuple[Any, Future[Any]]]


def _wanted(chores: deque[tuple[Any, Future[Any]]], most: int) -> Chores:
    """Takes chores from the front, dropping those whose caller has hung up."""
    taken: Chores = []
    while chores and len(taken) < most:
        chore = chores.popleft()
        if chore[1].set_running_or_notify_cancel():
            taken.append(chore)
    return taken


def _settle(chores: Chores, work: Callable[[list[Any]], list[Any]]) -> None:
    try:
        results = work([argument for argument, _ in chores])
    except Exception:
        for _, future in chores:
            future.set_exception(Unavailable("The engine has stopped."))
        raise
    for (_, future), result in zip(chores, results, strict=True):
        future.set_result(result)
