import pytest

from same_train.chat import Message, Picture
from same_train.gate.features import Query

FIRST, SECOND = Picture(b"first"), Picture(b"second")
OPENING = [Message("user", (FIRST, "Count the cells.")), Message("assistant", ("3",))]


@pytest.mark.parametrize("text", ["", "And this one?", "what about this picture", "Next!"])
def test_pointing_at_a_new_picture_repeats_the_question(text):
    conversation = [*OPENING, Message("user", (SECOND, text))]
    assert Query.of(conversation) == Query("Count the cells.", "", SECOND)


@pytest.mark.parametrize("parts", [(SECOND, "What is this?"), ("ok",)])
def test_any_other_turn_stands_for_itself(parts):
    assert Query.of([*OPENING, Message("user", parts)]).text == parts[-1]
