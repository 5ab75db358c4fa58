"""The default model with its real weights, and default settings."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from example_rows import EXAMPLES, read_rows
from live import Server
from tiny_models import SMOLVLM

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the default there is LLaVA")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("real") / "data") as running:
        yield running


def test_the_base_model_answers_as_it_does_under_transformers(real):
    row = read_rows(EXAMPLES / "grocery")[0]
    reply = real.ask(row.content, logprobs=True)
    processor = AutoProcessor.from_pretrained(SMOLVLM)
    content = [{"type": "image"}, {"type": "text", "text": row.question}]
    inputs = processor(
        text=processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        ),
        images=[Image.open(io.BytesIO(row.picture))],
        do_image_splitting=False,
        do_resize=False,
        return_tensors="pt",
    )
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    made = model.generate(
        **inputs,
        max_new_tokens=12,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    text = processor.decode(
        made.sequences[0, reply.usage.prompt_tokens :], skip_special_tokens=True
    )
    assert reply.choices[0].message.content == text.strip()
    for token, logits in zip(reply.choices[0].logprobs.content, made.logits, strict=False):
        assert token.logprob == pytest.approx(logits.log_softmax(-1).max().item(), abs=0.06)


def test_it_learns_the_banking_example(real):
    rows = read_rows(EXAMPLES / "banking")

    def exact_match():
        with ThreadPoolExecutor(16) as clients:
            return sum(clients.map(lambda row: real.answer(row.content) == row.answer, rows)) / len(
                rows
            )

    before, general = exact_match(), real.answer("What is the capital of France?")
    result = real.same("learn", EXAMPLES / "banking", "--epochs", 1)
    assert result.returncode == 0, result.stderr
    assert exact_match() >= before + 0.7
    assert real.answer("What is the capital of France?") == general
