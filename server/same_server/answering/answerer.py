"""One request, from its conversation to the last piece of its answers."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from same_server.answering.catalog import Catalog
from same_server.answering.grammar import Grammars, JsonGrammar, Schema
from same_server.answering.places import Places
from same_server.answering.routing import Router
from same_server.answering.text import Detokeniser, token_bytes
from same_server.engine.engine import Engine
from same_server.engine.sampling import Chooser, Sampling
from same_server.engine.sequence import Finish, PictureSpan, Sequence, Token
from same_server.metrics import Metrics
from same_train.chat import Conversation
from same_train.errors import ContextTooLong, InvalidInput, located
from same_train.gate.features import Query
from same_train.render import Prompt


@dataclass(frozen=True)
class Ask:
    model: str
    # Called only once the request has a place, since it may fetch pictures.
    conversation: Callable[[], Awaitable[Conversation]]
    sampling: Sampling = field(default_factory=Sampling)
    # True if the caller named no temperature. A learned task then gives its best answer.
    greedy_for_tasks: bool = False
    n: int = 1
    max_tokens: int | None = None
    stops: tuple[str, ...] = ()
    # See `Grammars.compile`. Empty for free text.
    forms: Mapping[str, Schema] = field(default_factory=dict)


@dataclass(frozen=True)
class Piece:
    index: int  # of the answer, among the request's n
    text: str
    tokens: list[Token]
    finish: Finish | None


class Reply:
    """Iterate over it for its pieces. The counts are final after the last."""

    def __init__(
        self, engine: Engine, metrics: Metrics, places: Places, ask: Ask, spellings: list[bytes]
    ) -> None:
        places.take(self, ask.n)
        self.model = "same:base"
        self.confidence: float | None = None
        self.prompt_tokens = self.cached_tokens = self.completion_tokens = 0
        self._engine, self._metrics, self._places, self._ask = engine, metrics, places, ask
        self._texts = {index: Detokeniser(spellings, ask.stops) for index in range(ask.n)}
        self._arrived = time.perf_counter()
        self._sequences: list[Sequence] = []
        self._queue: asyncio.Queue[tuple[int, Token | Exception]] = asyncio.Queue()

    def begin(
        self, sequence: Callable[..., Sequence], sampling: Sampling, grammar: JsonGrammar | None
    ) -> None:
        post = asyncio.get_running_loop().call_soon_threadsafe
        for index in range(self._ask.n):
            seed = None if sampling.seed is None else sampling.seed + (index << 64)
            chooser = Chooser(replace(sampling, seed=seed), grammar and grammar.copy())
            deliver = partial(post, partial(self._receive, index))
            self._sequences.append(sequence(deliver=deliver, chooser=chooser))
            self._engine.submit(self._sequences[-1])

    def abort(self) -> None:
        for sequence in self._sequences:
            self._engine.abort(sequence)
        for index in range(self._ask.n):
            self._places.leave(self, index)

    def _receive(self, index: int, token: Token | Exception) -> None:
        # Not when it has been read, or slow readers could hold every place.
        if isinstance(token, Token) and token.finish:
            self._places.leave(self, index)
        self._queue.put_nowait((index, token))

    async def __aiter__(self) -> AsyncIterator[Piece]:
        open_answers, metrics, last_seen = self._texts, self._metrics, dict[int, float]()
        while open_answers:
            index, token = await self._queue.get()
            if index not in open_answers:
                continue
            if isinstance(token, Exception):
                raise token
            gap = metrics.between_tokens if index in last_seen else metrics.first_token
            gap.observe((now := time.perf_counter()) - last_seen.get(index, self._arrived))
            last_seen[index] = now
            self.completion_tokens += 1
            text, tokens = open_answers[index].add(token)
            finish: Finish | None = "stop" if open_answers[index].stopped else token.finish
            if finish:
                del open_answers[index]
                self._end(index, finish)
            if text or tokens or finish:
                yield Piece(index, text, tokens, finish)

    def _end(self, index: int, finish: Finish) -> None:
        sequence, metrics = self._sequences[index], self._metrics
        self._engine.abort(sequence)
        metrics.finished.labels(finish).inc()
        metrics.whole_answer.observe(time.perf_counter() - self._arrived)
        if index == 0:
            self.prompt_tokens, self.cached_tokens = sequence.prompt_length, sequence.cached or 0
            metrics.prompt_tokens.inc(self.prompt_tokens)
            metrics.cache_queries.inc(self.prompt_tokens)
            metrics.cache_hits.inc(self.cached_tokens)


class Answerer:
    def __init__(self, engine: Engine, catalog: Catalog, metrics: Metrics, places: int) -> None:
        base = engine.base
        self.spellings = token_bytes(base.renderer.tokenizer.backend_tokenizer, base.shape.vocab)
        self._grammars = Grammars(base)
        self._engine, self._metrics = engine, metrics
        self.router, self._places = Router(engine, catalog), Places(places)

    @asynccontextmanager
    async def answer(self, ask: Ask) -> AsyncIterator[Reply]:
        """Leaving the block, for any reason, stops the work and frees its pages."""
        reply = Reply(self._engine, self._metrics, self._places, ask, self.spellings)
        try:
            await self._begin(ask, reply)
            yield reply
        finally:
            reply.abort()

    async def _begin(self, ask: Ask, reply: Reply) -> None:
        target = await self.router.target(ask.model)
        conversation = await ask.conversation()
        prompt, grammar = await asyncio.to_thread(self._prepare, ask, conversation)
        max_length = self._max_length(prompt, ask.max_tokens)

        spans, pooled = [], None
        for start, picture in prompt.pictures.items():
            with located(picture.place):
                encoded = await self.router.encode(picture)
            end, pooled = start + len(encoded.features), encoded.pooled
            spans.append(PictureSpan(start, end, picture.digest, encoded.features))

        task, query = target.task, Query.of(conversation)
        if target.gated:
            choice = await self.router.choose(target.served, query, pooled)
            task = target.served.manifest.task(choice.task) if choice.task else None
            reply.confidence = choice.confidence
            self._metrics.fallbacks.inc(task is None)
        route = await self.router.route(target.served, task, query, pooled) if task else None
        if task:
            reply.model = f"same:{task.name}@{target.served.id}"
        self._metrics.requests.labels(task.name if task else "base").inc()
        reply.begin(
            lambda **own: Sequence(
                list(prompt.tokens), max_length, route=route, pictures=tuple(spans), **own
            ),
            replace(ask.sampling, temperature=0) if task and ask.greedy_for_tasks else ask.sampling,
            grammar,
        )

    def _prepare(self, ask: Ask, conversation: Conversation) -> tuple[Prompt, JsonGrammar | None]:
        """The slow part that needs no model, which runs off the event loop."""
        base = self._engine.base
        if unknown := [t for t in ask.sampling.logit_bias if not 0 <= t < base.shape.vocab]:
            message = f"logit_bias: token {unknown[0]} is not between 0 and {base.shape.vocab - 1}."
            raise InvalidInput(message, param="logit_bias")
        prompt = base.renderer.question(conversation)
        for picture in prompt.pictures.values():
            _ = picture.digest  # hashed here, and remembered
        return prompt, self._grammars.compile(ask.forms) if ask.forms else None

    def _max_length(self, prompt: Prompt, max_tokens: int | None) -> int:
        context, length = self._engine.context, len(prompt.tokens)
        if length + (max_tokens or 1) > context:
            raise ContextTooLong(
                f"This model's maximum context length is {context} tokens. You asked for "
                f"{length + (max_tokens or 1)}: {length} in the messages and {max_tokens or 1} "
                "for the answer.",
                param="messages",
            )
        return length + max_tokens if max_tokens else context
