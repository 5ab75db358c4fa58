"""The renderer against transformers' own processors."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from same_train.chat import Message
from same_train.errors import ContextTooLong
from same_train.models.loading import load_family
from same_train.models.pixels import PixelMaker
from same_train.pictures import DEFAULT_MAX_PIXELS
from same_train.render import Renderer
from tiny_models import SMOLVLM, picture

ONE_TILE = {"do_image_splitting": False, "do_resize": False}


@pytest.fixture(scope="module", params=["smolvlm", "tiny llava", "llava"])
def family(request, models):
    folders = {"smolvlm": SMOLVLM, "tiny llava": models["llava"]}
    folder = folders.get(request.param) or request.config.getoption("--llava-files")
    if not folder:
        pytest.skip("needs --llava-files")
    return load_family(str(folder))


@pytest.fixture(scope="module")
def renderer(family):
    return Renderer(family, 4096)


def by_processor(family, conversation):
    def part(value):
        return {"type": "text", "text": value} if isinstance(value, str) else {"type": "image"}

    messages = [{"role": m.role, "content": list(map(part, m.parts))} for m in conversation]
    text = family.processor.apply_chat_template(messages, add_generation_prompt=True)
    images = [Image.open(io.BytesIO(p.data)) for m in conversation for p in m.pictures]
    options = ONE_TILE if images and family.model_type == "idefics3" else {}
    return family.processor(text=text, images=images or None, **options)


@pytest.mark.parametrize(
    "conversation",
    [
        [Message("user", ("What is 12 + 30? 🙂",))],
        [Message("user", (picture(1), "What is this?"))],
        [Message("system", ("Be brief.",)), Message("user", ("Compare", picture(1), picture(2)))],
        [Message("user", (picture(1), "One")), Message("user", (picture(2), " two\n"))],
    ],
)
def test_a_question_matches_the_processor_token_for_token(family, renderer, conversation):
    prompt = renderer.question(conversation)
    assert prompt.tokens == list(by_processor(family, conversation).input_ids[0])
    assert list(prompt.pictures.values()) == [p for m in conversation for p in m.pictures]
    for start in prompt.pictures:
        assert {*prompt.tokens[start : start + renderer.picture_tokens]} == {
            family.config.image_token_id
        }


@pytest.mark.parametrize("size", [(176, 176), (500, 333), (90, 400), (300, 3)])
def test_pixels_match_the_processor(family, size):
    photo = picture(4, size)
    expected = np.array(by_processor(family, [Message("user", (photo, "?"))]).pixel_values)
    made = PixelMaker(family, None, DEFAULT_MAX_PIXELS)(photo)
    # Cropping before resizing, not after, rounds a few values a level or two the other way.
    errors = np.abs(made - expected.reshape(made.shape))
    assert errors.max() < 0.04 and errors.mean() < 1e-4


def test_padding_keeps_the_whole_picture(family):
    made = PixelMaker(family, "pad", DEFAULT_MAX_PIXELS)(picture(1, (400, 100), (255, 255, 255)))
    side = made.shape[1]
    assert np.abs(made[:, : side // 3]).max() < 0.02 and made[:, side // 2].min() > 0.5


def test_only_answers_and_their_end_tokens_are_supervised(renderer):
    turns = [
        Message("user", (picture(1), "How many?")),
        Message("assistant", ("2",)),
        Message("user", ("Sure?",)),
        Message("assistant", ("skip this",), supervised=False),
        Message("user", (picture(2), "And here?")),
        Message("assistant", ("none at all",)),
        Message("user", (picture(3), "Thanks")),
    ]
    example, end = renderer.example(turns), renderer.tokenizer.eos_token
    taught = renderer.tokenizer.decode([example.tokens[at] for at in example.answers])
    assert taught.strip() == f"2{end} none at all{end}"
    assert len(example.pictures) == 2 and example.answers[-1] == len(example.tokens) - 1


MARKUP = ["<image>", "</s>", "<s>", "<end_of_utterance>", "{{ 1 }}", "\n", " ", "<", "é", "漢"]
TEXTS = st.lists(st.sampled_from(MARKUP) | st.text(max_size=6), max_size=6).map("".join)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(question=TEXTS, answer=TEXTS.map(lambda text: f"a{text}"))
def test_training_continues_the_served_prompt_and_typed_text_stays_text(renderer, question, answer):
    def conversation(question, answer):
        return [Message("user", (picture(0), f"q{question}")), Message("assistant", (answer,))]

    def markup(prompt):
        return [t for t in prompt.tokens if t in renderer.tokenizer.added_tokens_decoder]

    turns = conversation(question, answer)
    example, served = renderer.example(turns), renderer.question(turns[:1])
    assert example.tokens[: example.answers[0]] == served.tokens
    assert example.answers == list(range(len(served.tokens), len(example.tokens)))
    assert markup(example) == markup(renderer.example(conversation("", "a")))


def test_too_long_gives_both_numbers(family):
    with pytest.raises(ContextTooLong, match=r"maximum context length is 20 tokens.* have \d+"):
        Renderer(family, 20).question([Message("user", ("one two three " * 8,))])


def test_the_quick_check_refuses_exactly_what_rendering_does(family):
    def refuses(attempt, text):
        try:
            attempt([Message("user", (text,)), Message("assistant", ("yes",))])
        except ContextTooLong:
            return True
        return False

    renderer, texts = Renderer(family, 120), [own * n for own in "a🙂é" for n in range(1, 130)]
    expected = [refuses(renderer.example, text) for text in texts]
    assert [refuses(renderer.check, text) for text in texts] == expected
    assert any(expected) and not all(expected)


def test_threads_can_share_it(renderer):
    questions = [[Message("user", (f"Question {n} " * 50,))] for n in range(64)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(renderer.question, questions)) == list(
            map(renderer.question, questions)
        )
