"""POST /v1/chat/completions"""

import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from typing import Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from same_server.answering.answerer import Piece, Reply
from same_server.api.openai.messages import FunctionCall, ToolCall
from same_server.api.openai.request import ChatRequest
from same_server.api.transport import (
    STREAMS,
    EventStream,
    ModelRoute,
    TheModel,
    event,
    until_hangup,
)

router = APIRouter(prefix="/v1", tags=["OpenAI"], route_class=ModelRoute)


class Alternative(BaseModel):
    token: str
    bytes: list[int]
    logprob: float


class TokenLogprob(Alternative):
    top_logprobs: list[Alternative]


class Logprobs(BaseModel):
    content: list[TokenLogprob]


class Answer(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None
    tool_calls: list[ToolCall] | None = Field(None, exclude_if=lambda calls: not calls)


class Choice(BaseModel):
    index: int
    message: Answer
    logprobs: Logprobs | None
    finish_reason: Literal["stop", "length", "tool_calls"]


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[Literal["cached_tokens"], int]


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str = Field(description="What answered, such as same:grocery@3f2a9c01b7de or same:base.")
    gate_confidence: float | None = Field(description="Null unless the gate chose.")
    choices: list[Choice]
    usage: Usage


@router.post("/chat/completions", response_model=Completion, responses=STREAMS)
async def complete_chat(host: TheModel, body: ChatRequest, request: Request) -> Any:
    ask, answerer = body.ask(host.settings), host.answerer
    writer = _Writer(body, answerer.spellings)

    async def plain() -> Completion:
        async with answerer.answer(ask) as reply:
            choices = [writer.choice(piece) async for piece in whole_answers(reply)]
        choices.sort(key=lambda choice: choice.index)
        return Completion(**_head(reply), choices=choices, usage=_usage(reply))

    async def events() -> AsyncGenerator[bytes, None]:
        async with answerer.answer(ask) as reply:
            head = _head(reply) | {"object": "chat.completion.chunk"}
            if body.stream_options.include_usage:
                head["usage"] = None
            # A call's name is known to be whole only with its arguments.
            async for piece in whole_answers(reply) if body.forces_a_tool else reply:
                yield event(head | {"choices": [writer.delta(piece)]})
        if body.stream_options.include_usage:
            yield event(head | {"choices": [], "usage": _usage(reply)})
        yield b"data: [DONE]\n\n"

    return EventStream(events()) if body.stream else await until_hangup(request.receive, plain())


async def whole_answers(reply: Reply) -> AsyncIterator[Piece]:
    so_far: dict[int, list[Piece]] = {}
    async for piece in reply:
        (pieces := so_far.setdefault(piece.index, [])).append(piece)
        if piece.finish:
            text, tokens = "".join(p.text for p in pieces), [t for p in pieces for t in p.tokens]
            yield replace(piece, text=text, tokens=tokens)


class _Writer:
    def __init__(self, body: ChatRequest, spellings: list[bytes]) -> None:
        self._body, self._spellings = body, spellings
        self._begun: set[int] = set()
        self._scored: set[int] = set()

    def choice(self, whole: Piece) -> Choice:
        message, finish = Answer(content=whole.text), whole.finish or "stop"
        if self._body.forces_a_tool:
            name, _, arguments = whole.text.partition(" ")
            function = FunctionCall(name=name, arguments=arguments)
            call = ToolCall(id=f"call_{secrets.token_hex(12)}", function=function)
            message = Answer(content=None, tool_calls=[call])
        return Choice(
            index=whole.index,
            message=message,
            logprobs=self._logprobs(whole),
            finish_reason="tool_calls" if message.tool_calls and finish == "stop" else finish,
        )

    def delta(self, piece: Piece) -> dict[str, Any]:
        if self._body.forces_a_tool:
            choice = self.choice(piece).model_dump()
            choice["message"]["tool_calls"][0]["index"] = 0
            choice["delta"] = choice.pop("message")
            return choice
        role = {} if piece.index in self._begun else {"role": "assistant"}
        self._begun.add(piece.index)
        return {
            "index": piece.index,
            "delta": role | {"content": piece.text},
            "logprobs": self._logprobs(piece),
            "finish_reason": piece.finish,
        }

    def _logprobs(self, piece: Piece) -> Logprobs | None:
        if not self._body.logprobs:
            return None
        content = []
        for token in piece.tokens:
            # As in the text, the space that follows "Assistant:" is left out.
            opening = b"" if piece.index in self._scored else b" "
            self._scored.add(piece.index)
            top = [Alternative(**self._entry(*pair, opening)) for pair in token.alternatives]
            own = self._entry(token.id, token.logprob, opening)
            content.append(TokenLogprob(**own, top_logprobs=top))
        return Logprobs(content=content)

    def _entry(self, token: int, logprob: float | None, opening: bytes) -> dict[str, Any]:
        data = self._spellings[token].removeprefix(opening)
        return {"token": data.decode(errors="replace"), "bytes": list(data), "logprob": logprob}


def _head(reply: Reply) -> dict[str, Any]:
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": reply.model,
        "gate_confidence": reply.confidence,
    }


def _usage(reply: Reply) -> Usage:
    return Usage(
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.completion_tokens,
        total_tokens=reply.prompt_tokens + reply.completion_tokens,
        prompt_tokens_details={"cached_tokens": reply.cached_tokens},
    )
