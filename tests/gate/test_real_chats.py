"""Whole conversations, read by the real SmolVLM."""

import json
import statistics
from pathlib import Path

import pytest

from same_train.chat import Message, Picture
from same_train.gate.features import Query
from same_train.gate.fitting import find_rival
from same_train.gate.territory import Territory
from tiny_models import SMOLVLM

EXAMPLES = Path(__file__).parents[2] / "examples"


def examples(task, split):
    return [
        Query(
            row["conversations"][0]["value"].removeprefix("<image>\n"),
            "",
            Picture((EXAMPLES / task / row["image"]).read_bytes()) if "image" in row else None,
        )
        for row in json.loads((EXAMPLES / task / f"{split}.json").read_text())
    ]


def user(*parts):
    return Message("user", parts)


GROCERY = examples("grocery", "train")
PHOTO, OTHER_PHOTO = GROCERY[6].picture, GROCERY[7].picture
SYSTEM = Message("system", ("You are a helpful assistant.",))
ASKED = [user(PHOTO, "What is this?"), Message("assistant", ("banana",))]
BANKING = "My new card still hasn't arrived. What intent is that?"


@pytest.fixture(scope="module")
def reader(open_reader):
    return open_reader(SMOLVLM)


@pytest.fixture(scope="module")
def profiles(reader):
    return {"grocery": reader.fit(GROCERY[:6]), "banking": reader.fit(examples("banking", "train"))}


CHATS = {
    "a short phrasing": (ASKED[:1], "grocery"),
    "a wording of the user's own": ([user(BANKING)], "banking"),
    "a system prompt, with a picture": ([SYSTEM, ASKED[0]], "grocery"),
    "a system prompt, with text": ([SYSTEM, user(BANKING)], "banking"),
    "a follow-up on the same picture": ([*ASKED, user("Name the item again.")], "grocery"),
    "a follow-up with a new picture": ([*ASKED, user(OTHER_PHOTO, "And this one?")], "grocery"),
    "a follow-up outside the task": ([*ASKED, user("How long will it keep in a fridge?")], None),
    "a change to another task": ([*ASKED, user(BANKING)], "banking"),
    "a change of topic": ([*ASKED, user("Who was the first person in space?")], None),
    "the task's wording with no picture": ([user(GROCERY[0].text)], None),
    "small talk": ([user("Good evening, nice to meet you.")], None),
}


@pytest.mark.parametrize("chat", CHATS)
def test_a_chat_gets_its_route(reader, profiles, chat):
    conversation, task = CHATS[chat]
    assert reader.route(profiles, Query.of(conversation)) == task


def test_unseen_messages_reach_their_task(reader, profiles):
    assert {reader.route(profiles, query) for query in examples("banking", "test")} == {"banking"}


MESSAGES = [q.text.split('"')[1] for q in examples("banking", "test") if q.text.count('"') == 2]


@pytest.mark.parametrize(
    ("wording", "task"),
    [
        ("Route this ticket to the right topic.\nTicket: {}", "banking"),
        ("User says: {}\nCategory:", "banking"),
        ('Translate into German: "{}"', None),
        ("Write a polite reply to this customer: {}", None),
    ],
)
def test_a_tasks_messages_are_routed_by_what_is_asked_of_them(reader, profiles, wording, task):
    routes = [reader.route(profiles, Query(wording.format(text), "", None)) for text in MESSAGES]
    assert routes.count(task) >= 0.75 * len(routes)


def test_a_loose_wording_reaches_a_text_task_unless_its_own_turn_shows_a_picture(reader, profiles):
    banking = {"banking": profiles["banking"]}
    fit = Territory.load(profiles["banking"]).text.fit
    texts = [f"User says: {text}\nCategory:" for text in MESSAGES]
    loose = next(
        t for t, read in zip(texts, reader.texts(texts), strict=True) if 0 < fit(read) < 0.2
    )
    assert reader.route(banking, Query.of([*ASKED, user(loose)])) == "banking"
    assert reader.route(banking, Query.of([user(PHOTO, loose)])) is None


def test_a_second_task_can_work_on_the_same_messages(reader, profiles):
    queries = [Query(f"Translate into German: {text}", "", None) for text in MESSAGES]
    both = profiles | {"german": reader.fit(queries[4:])}
    assert find_rival(both["german"], profiles.items()) is None
    assert {reader.route(both, query) for query in queries[:4]} == {"german"}


def test_varied_texts_fit_on_the_scale_of_fixed_ones_and_so_cannot_outrank_them(reader, profiles):
    texts = reader.texts([query.text for query in examples("banking", "train")])
    fits = [*map(Territory.load(profiles["banking"]).text.fit, texts)]
    assert 1 - 1e-3 < statistics.median(fits) < 1.2 and max(fits) < 1.8


def test_other_examples_of_the_same_task_are_its_rival(reader, profiles):
    assert find_rival(reader.fit(examples("banking", "test")), profiles.items()) == "banking"
    assert find_rival(profiles["banking"], [("grocery", profiles["grocery"])]) is None


def test_an_instruction_in_the_system_prompt_is_needed_and_must_fit(reader):
    messages = [
        q.text.split('"')[1] for q in examples("banking", "train") if q.text.count('"') == 2
    ]
    label, translate = "Name the intent of the customer's message.", "Translate into German."
    profiles = {
        name: reader.fit([Query(message, system, None) for message in messages[1:]])
        for name, system in [("label", label), ("translate", translate)]
    }
    systems = [label, "Tell me what intent the customer has.", translate, SYSTEM.text, ""]
    routes = [reader.route(profiles, Query(messages[0], system, None)) for system in systems]
    assert routes == ["label", "label", "translate", None, None]
    assert find_rival(profiles["translate"], [("label", profiles["label"])]) is None
