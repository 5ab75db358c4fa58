"""The Responses API gives what the chat API gives."""

from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from live import COLOUR_QUESTION, COLOURS, picture_part
from tiny_models import picture


def test_text_with_instructions(server):
    options = {"model": "same:base", "temperature": 0}
    response = server.openai.responses.create(
        input="Hello", instructions="Be brief.", max_output_tokens=16, **options
    )
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    chat = server.openai.chat.completions.create(messages=messages, max_tokens=16, **options)
    assert response.output_text == chat.choices[0].message.content
    assert response.usage.input_tokens == chat.usage.prompt_tokens
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )


def test_a_picture_streamed_and_its_output_sent_back(server):
    url = picture_part(picture(7, colour=COLOURS["blue"]).data)["image_url"]["url"]
    parts = [
        {"type": "input_image", "image_url": url},
        {"type": "input_text", "text": COLOUR_QUESTION},
    ]
    history = [{"role": "user", "content": parts}]
    with server.openai.responses.stream(model="same", input=history) as stream:
        events = list(stream)
        response = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == "blue"
    assert (response.output_text, response.status) == ("blue", "completed")
    history += [*response.output, {"type": "function_call_output", "call_id": "1", "output": "ok"}]
    longer = server.openai.responses.create(model="same", input=history, max_output_tokens=1)
    assert longer.usage.input_tokens > response.usage.total_tokens


def test_structured_output(server):
    class Verdict(BaseModel):
        guilty: Literal["yes", "no"]

    response = server.openai.responses.parse(model="same:base", input="Well?", text_format=Verdict)
    assert isinstance(response.output_parsed, Verdict)


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"top_p": 3}, "top_p"),
        ({"text": {"verbosity": "low"}}, "verbosity"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
    ],
)
def test_refusals(server, options, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        server.openai.responses.create(model="same", input="Hello", **options)
    assert refusal.value.param == param
