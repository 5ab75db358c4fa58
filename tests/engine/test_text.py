"""The detokeniser against decoding the whole answer at once."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from same_server.answering.text import Detokeniser, token_bytes
from same_server.engine.sequence import Token

TEXTS = st.lists(st.sampled_from(["a", "b", "ab", " ", "\n", "é", "漢", "🙂", "👩‍🚀"])).map("".join)


@pytest.fixture(scope="module", params=["llava", "smolvlm"])
def spelled(request, models):
    tokenizer = AutoTokenizer.from_pretrained(models[request.param])
    return tokenizer, token_bytes(tokenizer.backend_tokenizer, len(tokenizer))


def stream(spellings, tokens, stops):
    detokeniser, text, shown = Detokeniser(spellings, stops), "", b""
    for count, token in enumerate(tokens, 1):
        piece, released = detokeniser.add(Token(token, "length" if count == len(tokens) else None))
        text += piece
        shown += b"".join(spellings[token.id] for token in released)
        if detokeniser.stopped:
            break
    return text, shown.removeprefix(b" "), detokeniser.stopped


@settings(derandomize=True, max_examples=300, deadline=None)
@given(text=TEXTS, stop=TEXTS.map(lambda stop: stop[:3]))
def test_the_pieces_add_up_and_end_before_the_stop_string(spelled, text, stop):
    tokenizer, spellings = spelled
    text = f"x{text}"
    tokens = tokenizer.encode(f" {text}", add_special_tokens=False)
    streamed, shown, stopped = stream(spellings, tokens, [stop])
    assert streamed == (text.partition(stop)[0] if stop else text)
    assert stopped == bool(stop and stop in text)
    assert streamed.encode().startswith(shown) if stopped else shown == text.encode()


def test_a_bad_byte_spoils_only_itself_and_half_a_character_is_left_out():
    spellings = [b"a", b"\xff", b"\xe6\xbc", b"\xa2"]
    assert stream(spellings, [2, 3, 1, 0, 2], [])[0] == "漢\ufffda"
