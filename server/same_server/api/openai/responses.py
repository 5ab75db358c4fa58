"""POST /v1/responses, with no stored state: a translation to and from the chat path."""

import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, ValidationError, model_validator

from same_server.answering.answerer import Answerer, Ask, Reply
from same_server.api.errors import invalid
from same_server.api.openai.messages import ChatMessage, Lenient, shorthand
from same_server.api.openai.request import ChatRequest, JsonSchema, refuse_unsupported
from same_server.api.transport import (
    STREAMS,
    EventStream,
    ModelRoute,
    TheModel,
    event,
    until_hangup,
)
from same_server.settings import Settings

router = APIRouter(prefix="/v1", tags=["OpenAI"], route_class=ModelRoute)

_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "background": (False,),
    "conversation": (),
    "logprobs": (False,),
    "n": (1,),
    "previous_response_id": (),
    "prompt": (),
    "reasoning": ({"effort": "none"},),
    "response_format": (),
    "tool_choice": ("auto", "none"),
    "top_logprobs": (0,),
    "truncation": ("disabled",),
}


class Item(ChatMessage):
    @model_validator(mode="before")
    @classmethod
    def _tools_as_messages(cls, value: Any) -> Any:
        match value:
            case {"type": "function_call"}:
                return {"role": "assistant", "function_call": value}
            case {"type": "function_call_output"}:
                return {"role": "tool", "content": value.get("output")}
        return value


class Format(JsonSchema):
    type: Literal["text", "json_object", "json_schema"]


class Text(Lenient, extra="allow"):
    format: Format = Format(type="text")


class ResponseRequest(Lenient, extra="allow"):
    """The sampling parameters of a chat request are taken too."""

    model: str = "same"
    input: Annotated[
        list[Item],
        Field(min_length=1),
        shorthand(lambda text: [{"role": "user", "content": text}], list[Item]),
    ]
    include: list[Literal["reasoning.encrypted_content"]] = []
    instructions: str | None = None
    stream: bool = False
    max_output_tokens: int | None = Field(None, ge=1)
    text: Text = Text()

    def ask(self, settings: Settings) -> Ask:
        refuse_unsupported(self.model_extra, _UNSUPPORTED)
        refuse_unsupported(self.text.model_extra, {"verbosity": ("medium",)})
        messages: dict[str, Any] = {f"input[{i}]": item for i, item in enumerate(self.input)}
        if self.instructions:
            messages = {"instructions": {"role": "system", "content": self.instructions}} | messages
        wanted = self.text.format
        chat = (self.model_extra or {}) | {
            "model": self.model,
            "messages": list(messages.values()),
            "max_completion_tokens": self.max_output_tokens,
            "response_format": {"type": wanted.type, "json_schema": wanted},
            "tools": None,
        }
        try:
            return ChatRequest.model_validate(chat).ask(settings, list(messages))
        except ValidationError as error:
            raise invalid(error.errors()) from error


class Response(BaseModel):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    model: str
    gate_confidence: float | None
    status: Literal["in_progress", "completed", "incomplete"] = "in_progress"
    incomplete_details: dict[str, str] | None = None
    error: None = None
    output: list[dict[str, Any]] = []
    usage: dict[str, Any] | None = None
    parallel_tool_calls: bool = False
    tool_choice: str = "none"
    tools: list[Any] = []


@router.post("/responses", response_model=Response, responses=STREAMS)
async def create_response(host: TheModel, body: ResponseRequest, request: Request) -> Any:
    steps = _steps(host.answerer, body.ask(host.settings))

    async def plain() -> Response:
        return [fields async for _, fields in steps][-1]["response"]

    async def events() -> AsyncGenerator[bytes, None]:
        number = 0
        async with aclosing(steps):
            async for kind, fields in steps:
                name = f"response.{kind}"
                yield event({"type": name, "sequence_number": number} | fields, name)
                number += 1

    return EventStream(events()) if body.stream else await until_hangup(request.receive, plain())


async def _steps(answerer: Answerer, ask: Ask) -> AsyncGenerator[tuple[str, dict[str, Any]], None]:
    """Each event's kind and fields. The last holds the whole response."""
    async with answerer.answer(ask) as reply:
        response = Response(
            id=f"resp_{secrets.token_hex(12)}",
            created_at=int(time.time()),
            model=reply.model,
            gate_confidence=reply.confidence,
        )
        item: dict[str, Any] = {"id": f"msg_{secrets.token_hex(12)}", "type": "message"}
        item |= {"role": "assistant", "status": "in_progress", "content": []}
        part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield "created", {"response": response}
        yield "in_progress", {"response": response}
        yield "output_item.added", {"output_index": 0, "item": item}
        yield "content_part.added", place | {"part": part}
        text, cut_short = "", False
        async for piece in reply:
            text, cut_short = text + piece.text, piece.finish == "length"
            if piece.text:
                yield "output_text.delta", place | {"delta": piece.text, "logprobs": []}
    status, part = "incomplete" if cut_short else "completed", part | {"text": text}
    item = item | {"status": status, "content": [part]}
    yield "output_text.done", place | {"text": text, "logprobs": []}
    yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"output_index": 0, "item": item}
    why = {"reason": "max_output_tokens"} if cut_short else None
    ended = {"status": status, "incomplete_details": why, "output": [item], "usage": _usage(reply)}
    yield status, {"response": response.model_copy(update=ended)}


def _usage(reply: Reply) -> dict[str, Any]:
    return {
        "input_tokens": reply.prompt_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens},
        "output_tokens": reply.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
    }
