"""Puts a benchmark's questions to the engine, as requests without the HTTP."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from same_client.schemas import Progress
from same_server.answering.answerer import Answerer, Ask
from same_server.answering.catalog import Catalog
from same_server.engine.engine import Engine
from same_server.engine.pictures import Encoded
from same_server.engine.sampling import Sampling
from same_server.metrics import Metrics
from same_train.chat import Conversation, Picture, pictures_in
from same_train.checkpoints.store import Store
from same_train.scores.benchmark import BenchmarkTask
from same_train.scores.metrics import Reference

_AT_ONCE = 128


@dataclass(frozen=True)
class Answer:
    text: str
    task: str | None  # that answered it


@dataclass(frozen=True)
class Paper:
    """One task's test, answered."""

    answers: list[Answer]
    references: list[Reference]
    score: float


class Examiner:
    """With `features`, pictures are taken from there and not encoded by the engine."""

    def __init__(
        self,
        engine: Engine,
        store: Store,
        features: Callable[[Picture], Tensor] | None = None,
        notify: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self._catalog = Catalog(store, engine.base)
        self._answerer = Answerer(engine, self._catalog, Metrics(), _AT_ONCE)
        self._engine, self._features, self._notify = engine, features, notify
        self._loop = asyncio.Runner()

    def examine(self, task: BenchmarkTask, model: str) -> Paper:
        references: list[Reference] = []

        def conversations() -> Iterable[Conversation]:
            for question in task.questions():
                references.append(question.reference)
                self._notify(Progress(stage=f"scoring {task.name}", done=len(references)))
                yield question.conversation

        answers = self.ask(conversations(), model, task.max_tokens)
        return Paper(answers, references, task.score([a.text for a in answers], references))

    def ask(self, conversations: Iterable[Conversation], model: str, most: int) -> list[Answer]:
        """Greedy answers of at most `most` tokens."""

        async def ask_all(group: list[Conversation]) -> list[Answer]:
            await self._catalog.refresh()
            return await asyncio.gather(*(self._answer(own, model, most) for own in group))

        answers, remaining = [], iter(conversations)
        while group := list(islice(remaining, _AT_ONCE)):
            for picture in (picture for own in group for picture in pictures_in(own)):
                if self._features:
                    self._answerer.router.remember(picture, Encoded.of(self._features(picture)))
            answers += self._loop.run(ask_all(group))
        return answers

    def close(self) -> None:
        self._loop.close()

    async def _answer(self, conversation: Conversation, model: str, most: int) -> Answer:
        async def given() -> Conversation:
            return conversation

        room = self._engine.context - len(self._engine.base.renderer.question(conversation).tokens)
        ask = Ask(model, given, Sampling(temperature=0), max_tokens=max(1, min(most, room)))
        async with self._answerer.answer(ask) as reply:
            text = "".join([piece.text async for piece in reply])
        name = reply.model.removeprefix("same:").partition("@")[0]
        return Answer(text, None if name == "base" else name)
