"""Chat completions through OpenAI's own package."""

import asyncio
import json
import math
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from live import eventually, picture_part, with_picture
from tiny_models import picture

BASE = "same:base"
ENDLESS = {"extra_body": {"ignore_eos": True}}
HELLO = [{"role": "user", "content": "Hello"}]


def post(server, **body):
    body = {"model": BASE, "messages": HELLO, "max_tokens": 8, "temperature": 0} | body
    return server.http.post("/v1/chat/completions", json=body)


def reply_to(server, **body):
    reply = post(server, **body).raise_for_status().json()
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def test_models_are_listed(server):
    names = [model.id for model in server.openai.models.list()]
    assert names == ["same", "same:base", "same:colours", "same:orders"]
    assert server.openai.models.retrieve("same:orders").id == "same:orders"


@pytest.mark.parametrize("include_usage", [False, True])
def test_the_stream_adds_up_to_the_plain_reply(server, include_usage):
    options = {"n": 3, "seed": 5, "temperature": 1, "max_tokens": 60, "logprobs": True} | ENDLESS
    plain = server.ask("Hello", BASE, **options)
    streaming = {"stream": True, "stream_options": {"include_usage": include_usage}}
    chunks = list(server.ask("Hello", BASE, **options, **streaming))
    assert [chunk.usage is not None for chunk in chunks[::-1]] == [include_usage] + [False] * (
        len(chunks) - 1
    )
    assert plain.usage.completion_tokens == 180
    assert len({choice.message.content for choice in plain.choices}) == 3
    for whole in plain.choices:
        own = [c for chunk in chunks for c in chunk.choices if c.index == whole.index]
        assert "".join(c.delta.content for c in own) == whole.message.content
        assert [c.finish_reason for c in own] == [None] * (len(own) - 1) + ["length"]
        assert [c.delta.role for c in own] == ["assistant"] + [None] * (len(own) - 1)
        assert [t.bytes for c in own for t in c.logprobs.content] == [
            t.bytes for t in whole.logprobs.content
        ]


def test_logprobs_spell_the_answer_and_rank_alternatives(server):
    choice = server.ask("Where is order 1?", logprobs=True, top_logprobs=3).choices[0]
    assert b"".join(bytes(t.bytes) for t in choice.logprobs.content) == b"on its way"
    for token in choice.logprobs.content:
        top = [alternative.logprob for alternative in token.top_logprobs]
        assert top == sorted(top, reverse=True) and top[0] == token.logprob
        assert len(top) == 3 and sum(map(math.exp, top)) <= 1.0001


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_across_tokens_is_never_shown(server, stream):
    reply = server.ask("Where is order 1?", stop=["zzz", "ts w"], stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    assert "".join((c.delta if stream else c.message).content for c in choices) == "on i"
    assert choices[-1].finish_reason == "stop"


@pytest.mark.parametrize("options", [{"temperature": 1e-7}, {"top_p": 0}, {"top_k": 1}])
def test_degenerate_sampling_is_greedy(server, options):
    assert reply_to(server, **{"temperature": 1} | options) == reply_to(server)


def test_bias_and_penalties(server):
    letter_a = {str(3 + ord("a")): 100}
    assert reply_to(server, logit_bias=letter_a)[0] == "a" * 8
    for penalty in ({"frequency_penalty": 2}, {"repetition_penalty": 100}):
        assert reply_to(server, logit_bias={"100": 12}, **penalty)[0] != "a" * 8
    assert reply_to(server, logit_bias={"100": 12})[0] == "a" * 8


def test_the_length_of_an_answer(server):
    def length(**options):
        return post(server, ignore_eos=True, **options).json()["usage"]

    assert length(max_completion_tokens=3)["completion_tokens"] == 3
    assert length(max_tokens=None)["total_tokens"] == 512


def test_null_empty_and_unknown_fields_are_as_if_absent(server):
    fields = ["n", "stop", "seed", "top_p", "logit_bias", "tools", "tool_choice", "stream", "min_p"]
    fields += ["response_format", "stream_options", "logprobs", "top_logprobs", "user", "novel"]
    for empty in (None, "", [], {}):
        assert reply_to(server, **dict.fromkeys(fields, empty)) == reply_to(server)
    assert reply_to(server, store=True, modalities=["text"], min_p=0) == reply_to(server)


def test_equivalent_messages_make_the_same_prompt(server):
    def same(first, second):
        assert reply_to(server, messages=first) == reply_to(server, messages=second)

    def said(role, content, **rest):
        return {"role": role, "content": content, **rest}

    same(HELLO, [said("user", [{"type": "text", "text": "Hello"}])])
    same([said("developer", "Be brief."), *HELLO], [said("system", "Be brief."), *HELLO])
    same([*HELLO, said("assistant", None), *HELLO], [*HELLO, said("assistant", ""), *HELLO])
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    same(
        [*HELLO, said("assistant", None, tool_calls=[call]), said("tool", "2", tool_call_id="1")],
        [*HELLO, said("assistant", 'add({"a": 1})'), said("user", "Tool result:\n2")],
    )
    data = picture(1).data
    broken = picture_part(data, "image/jpeg")
    broken["image_url"]["url"] = broken["image_url"]["url"].replace("AAAA", "AA\r\nAA")
    same([said("user", [picture_part(data)])], [said("user", [broken])])


def test_a_second_question_about_a_picture_reuses_its_pages(server):
    def cached(seed, text):
        content = with_picture(picture(seed).data, text)
        return server.ask(content, BASE).usage.prompt_tokens_details.cached_tokens

    assert [cached(41, "First?"), cached(41, "Second?"), cached(42, "Second?")] == [0, 16, 0]


class Fruit(BaseModel):
    name: Literal["pear", "fig"]
    count: int = Field(ge=1, le=9)
    ripe: bool


def test_structured_output_sync_and_async(server):
    options = {"model": BASE, "messages": HELLO, "response_format": Fruit, "n": 4, "seed": 1}
    parsed = [c.message.parsed for c in server.openai.chat.completions.parse(**options).choices]
    assert all(isinstance(fruit, Fruit) for fruit in parsed)

    async def streamed():
        async with (
            openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="any") as client,
            client.chat.completions.stream(**options) as stream,
        ):
            return await stream.get_final_completion()

    assert [choice.message.parsed for choice in asyncio.run(streamed()).choices] == parsed


def test_json_object(server):
    closing = {str(3 + ord('"')): 70, str(3 + ord("}")): 50}
    text, _ = reply_to(
        server, response_format={"type": "json_object"}, logit_bias=closing, max_tokens=200
    )
    assert isinstance(json.loads(text), dict)


TOOLS = [openai.pydantic_function_tool(Fruit, name=name) for name in ("buy", "sell")]


def test_a_forced_tool_fits_its_schema(server):
    options = {"model": BASE, "messages": HELLO, "tools": TOOLS}
    named = {"type": "function", "function": {"name": "sell"}}
    choice = server.openai.chat.completions.parse(**options, tool_choice=named).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls[0].function.name) == (
        "tool_calls",
        "sell",
    )
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Fruit)
    with server.openai.chat.completions.stream(**options, tool_choice="required") as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.name in ("buy", "sell") and call.function.parsed_arguments.count < 10
    for free in ("auto", "none"):
        assert reply_to(server, tools=TOOLS, tool_choice=free) == reply_to(server)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def user(*parts):
    return {"messages": [*HELLO, {"role": "user", "content": list(parts)}]}


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": value}}}


REFUSALS = [
    ({"messages": []}, 400, "messages"),
    ({"messages": [{"role": "wizard", "content": "x"}]}, 400, "messages[0].role"),
    ({"messages": [{"role": "user"}]}, 400, "needs content"),
    ({"messages": [{"role": "user", "content": 3}]}, 400, "messages[0].content"),
    (user({"type": "input_audio"}), 400, "messages[1].content[0].type"),
    (user({"type": "image_url"}), 400, "needs an image_url"),
    (user(picture_part(b"not a picture")), 400, "messages[1].content[0]: not a JPEG"),
    (
        user(picture_part(picture(1).data[:200])),
        400,
        "messages[1].content[0]: the picture is trunc",
    ),
    (user(picture_part(picture(1, (1100, 1000)).data)), 413, "1,000,000 pixels"),
    (user(*[picture_part(b"")] * 65), 413, "max_pictures is 64"),
    (user({"type": "image_url", "image_url": "file:///etc/passwd"}), 400, "starts with data:"),
    (user({"type": "text", "text": "a " * 600}), 400, "maximum context length is 512 tokens"),
    (user({"type": "text", "text": "a" * 10**6}), 400, "maximum context length is 512 tokens"),
    (user({"type": "text", "text": "a" * 2**21}), 413, "max_request_bytes"),
    ({"max_tokens": 512}, 400, "and 512 for the answer"),
    ({"model": "gpt-4o"}, 404, "'gpt-4o' does not exist"),
    ({"model": "same:nothing"}, 404, "does not exist"),
    ({"model": "same@zzz"}, 404, "no checkpoint"),
    ({"temperature": -1}, 400, "temperature"),
    ({"n": 65}, 400, "max_n is 64"),
    ({"min_p": 0.1}, 400, "'min_p' is not supported"),
    ({"logit_bias": {"99999": 1}}, 400, "token 99999"),
    ({"top_logprobs": 2}, 400, "needs logprobs"),
    ({"tool_choice": "required"}, 400, "no function"),
    ({"novel": nested(70)}, 413, "max_json_depth"),
    (
        {"response_format": {"json_schema": {"schema": {"type": "null"}}}},
        400,
        "response_format.type",
    ),
    (
        {"response_format": {"type": "json_schema", "json_schema": {"type": "null"}}},
        400,
        "no 'schema'",
    ),
    ({"messages": HELLO * 10_001}, 413, "max_messages"),
    (schema({"type": "wizard"}), 400, "schema cannot be enforced"),
    (schema({"$ref": "https://example.invalid/a.json"}), 400, "schema cannot be enforced"),
    (schema({"description": "a" * 2**18}), 413, "max_schema_bytes"),
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("body", "status", "cause"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_a_refusal_names_its_cause(server, body, status, cause, stream):
    response = post(server, **body, stream=stream)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b"\xff", b'{"temperature": NaN}', b'"\\ud800"', b"[" * 10**5]
)
def test_a_body_that_is_not_a_request(server, content):
    response = server.http.post("/v1/chat/completions", content=content)
    assert response.status_code == 400 and "body" in response.json()["error"]["message"]


def test_a_prompt_too_long_has_openais_code(server):
    with pytest.raises(openai.BadRequestError) as refusal:
        server.ask("a " * 600)
    assert refusal.value.code == "context_length_exceeded"


def test_a_base_url_without_v1_is_pointed_out(server):
    with pytest.raises(openai.NotFoundError, match="base URL with /v1"):
        openai.OpenAI(base_url=server.url, api_key="any").models.list()


def test_request_ids(server):
    def sent_back(given):
        return server.http.get("/nowhere", headers={"x-request-id": given}).headers["x-request-id"]

    assert sent_back("mine-1") == "mine-1"
    assert sent_back("<b>").startswith("req_")
    assert server.ask("Hello")._request_id.startswith("req_")


@pytest.mark.parametrize("stream", [False, True])
def test_a_hangup_stops_the_work(server, stream):
    def open_answers():
        return sum(server.metric(f"vllm:num_requests_{state}") for state in ("running", "waiting"))

    before = server.metric("vllm:generation_tokens_total")
    body = {"model": BASE, "messages": HELLO, "n": 64, "ignore_eos": True, "stream": stream}
    with server.raw_chat(body):
        eventually(open_answers)
    eventually(lambda: not open_answers() and not server.metric("vllm:kv_cache_usage_perc"))
    assert server.metric("vllm:generation_tokens_total") - before < 32 * 480
