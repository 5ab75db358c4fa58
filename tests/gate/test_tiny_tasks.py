"""The gate calibrates itself, so its guarantees hold on random models too."""

import numpy as np
import pytest
import safetensors.numpy

from same_train.gate.choice import Choice, Gate
from same_train.gate.features import Features, Query
from same_train.gate.fitting import find_rival, fit_profile
from tiny_models import picture

RED, BLUE = (220, 30, 30), (30, 30, 220)
NAME, COUNT = "What colour is this?", "How many spots are there?"


def shown(text, colour, seeds=range(12), system=""):
    return [Query(text, system, picture(seed, colour=colour)) for seed in seeds]


def sums(numbers):
    return [Query(f"Add one to the number {number}.", "", None) for number in numbers]


@pytest.fixture(scope="module", params=["llava", "smolvlm"])
def reader(request, models, open_reader):
    return open_reader(models[request.param])


@pytest.fixture(scope="module")
def profiles(reader):
    return {
        "red": reader.fit(shown(NAME, RED)),
        "blue": reader.fit(shown(NAME, BLUE)),
        "count": reader.fit(shown(COUNT, RED, range(4))),
        "sums": reader.fit(sums(range(0, 60, 2))),
    }


def test_wording_and_picture_each_tell_tasks_apart(reader, profiles):
    new = range(100, 110)
    requests = {
        "red": shown(NAME, RED, new),
        "blue": shown(NAME, BLUE, new),
        "count": shown(COUNT, RED, new),
        "sums": sums(range(1, 20, 2)),
    }
    for task, queries in requests.items():
        assert {reader.route(profiles, query) for query in queries} == {task}


def test_tasks_that_can_be_told_apart_are_not_rivals(profiles):
    for name, profile in profiles.items():
        assert find_rival(profile, [p for p in profiles.items() if p[0] != name]) is None


@pytest.mark.parametrize("seeds", [range(12), range(50, 62)])
def test_the_same_requests_make_a_rival(reader, profiles, seeds):
    assert find_rival(reader.fit(shown(NAME, BLUE, seeds)), profiles.items()) == "blue"


def test_both_must_fit(reader, profiles):
    alone = {"red": profiles["red"]}
    assert reader.route(alone, Query(NAME, "", picture(0, colour=BLUE))) is None
    assert reader.route(alone, Query("Tell me a joke.", "", picture(0, colour=RED))) is None


def test_a_picture_task_never_takes_a_request_without_one(reader, profiles):
    gate = Gate([("red", profiles["red"])])
    assert not gate.could_match(Query(NAME, "", None))
    assert gate.choose(Features(reader.texts([NAME])[0], None, None)) == Choice(None, 1.0)


def test_a_text_task_disregards_a_picture_and_a_system_prompt(reader, profiles):
    assert not Gate(profiles.items()).reads_system
    query = Query("Add one to the number 7.", "Be kind.", picture(0, colour=RED))
    assert reader.route(profiles, query) == "sums"


def test_a_system_prompt_tells_two_tasks_apart(reader, profiles):
    system = "Reply in French."
    french = reader.fit(shown(NAME, RED, system=system))
    assert find_rival(french, profiles.items()) is None
    both = {"french": french, **profiles}
    assert reader.route(both, shown(NAME, RED, [99], system)[0]) == "french"
    assert reader.route(both, shown(NAME, RED, [99])[0]) == "red"


@pytest.mark.parametrize(
    "queries",
    [
        shown("", RED, [0] * 4),
        [*shown(NAME, RED), *sums([1]), Query("zzz", "Be kind.", None)],
    ],
    ids=["one picture and no text", "mixed"],
)
def test_odd_tasks_take_their_own_examples(reader, queries):
    profile = reader.fit(queries)
    assert {reader.route({"odd": profile}, query) for query in queries} == {"odd"}


def test_the_scale_and_width_of_features_do_not_matter(reader, profiles):
    """A model 4,096 wide is stood in for by a rotation into that space, a thousand times larger."""
    widen = 1000 * np.linalg.qr(np.random.default_rng(0).normal(size=(4096, 96)))[0].T.astype("f")
    wide = fit_profile(
        shown(NAME, RED), lambda t: reader.texts(t) @ widen, lambda p: reader.picture(p) @ widen
    )
    stored = safetensors.numpy.save(wide)
    assert len(stored) < 2**20
    for query in [*shown(NAME, RED, [99]), *shown(COUNT, RED, [99]), *shown(NAME, BLUE, [99])]:
        text, seen = reader.texts([query.text])[0], reader.picture(query.picture)
        narrow = Gate([("red", profiles["red"])]).choose(Features(text, None, seen))
        gate = Gate([("red", safetensors.numpy.load(stored))])
        choice = gate.choose(Features(text @ widen, None, seen @ widen))
        assert choice == Choice(narrow.task, pytest.approx(narrow.confidence, abs=0.01))
