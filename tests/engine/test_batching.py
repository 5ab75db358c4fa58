"""The engine's thread, with many sequences at once."""

import queue

import pytest

from rigs import packed_route, sequence_of
from same_kernels.interface import PAGE
from same_server.engine.capacity import Capacity
from same_server.engine.drafts import PastAnswers
from same_server.engine.engine import Engine
from same_server.engine.sampling import Chooser, Sampling
from same_train.chat import Message
from same_train.errors import Unavailable
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from tiny_models import picture


def start(models, capacity, overlap=False):
    base, weights = load_model(ModelOptions(model=str(models["llava"]), device="cpu"))
    return Engine(base, weights, capacity, overlap=overlap)


def submit(engine, number):
    base, tokens = engine.base, queue.SimpleQueue()
    prompt = base.renderer.question([Message("user", (picture(number % 3), f"Number {number}?"))])
    sampling = Sampling(seed=number, ignore_eos=True, frequency_penalty=number == 5)
    route = packed_route(base, number % 4 or None)

    def encode(pixels):
        return engine.encode_picture(pixels).result()

    engine.submit(sequence_of(base, prompt, encode, route, 50, tokens.put, Chooser(sampling)))
    return tokens


def read(tokens):
    return [tokens.get(timeout=120).id for _ in range(50)]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_crowded_engine_gives_each_what_it_gets_alone(models, overlap):
    """Too few pages and bank rows for all, at the default 16 bits."""
    roomy = start(models, Capacity(1, 256, 4, 64 * PAGE))
    alone = [read(submit(roomy, number)) for number in range(10)]
    roomy.close()
    crowded = start(models, Capacity(6, 20, 2, 13 * PAGE), overlap)
    assert list(map(read, [submit(crowded, number) for number in range(10)])) == alone
    crowded.close()
    scheduler = crowded.scheduler
    assert scheduler.preemptions and (scheduler.pages.free, scheduler.routes.free) == (13, 2)


@pytest.mark.parametrize("pages", [64, 8])
def test_guesses_save_steps_and_change_nothing(models, pages):
    """Past answers are planted: each request's own, half of them with a wrong token somewhere."""

    def answers(draft_tokens, planted):
        engine = start(models, Capacity(4, 32, 2, pages * PAGE, draft_tokens))
        route, queues = packed_route(engine.base, 1), [queue.SimpleQueue() for _ in range(6)]
        for answer in planted:
            for _ in range(2):
                route.answers.add(answer)
        for number, own in enumerate(queues):
            prompt = engine.base.renderer.question([Message("user", (f"Number {number % 5}?",))])
            chooser = Chooser(Sampling(temperature=0, logprobs=1))
            engine.submit(sequence_of(engine.base, prompt, None, route, 40, own.put, chooser))
        found = [[own.get(timeout=120)] for own in queues]
        for tokens, own in zip(found, queues, strict=True):
            while not tokens[-1].finish:
                tokens.append(own.get(timeout=120))
        engine.close()
        assert engine.scheduler.pages.free == pages
        return found, engine.guessed

    plain, none = answers(0, [])
    planted = [[token.id for token in own] + [0] for own in plain]
    for number in range(0, 6, 2):
        planted[number][9 + 7 * number] += 1
    drafted, guessed = answers(11, planted)
    assert drafted == plain and none == 0 and guessed > 60


def test_an_answer_is_guessed_only_as_far_as_it_is_likely():
    past = PastAnswers()
    past.add([1, 2, 3, 0])
    assert past.guess([], 9) == ()
    for answer in [1, 2, 3, 0], [1, 2, 4, 5, 0], [1, 2, 4, 5, 0]:
        past.add(answer)
    assert (past.guess([], 9), past.guess([], 1), past.guess([7], 9)) == ((1, 2), (1,), ())
    assert (past.guess([1, 2, 4], 9), past.guess([1, 2, 3], 9)) == ((5,), ())


def test_streams_go_on_while_a_picture_is_encoded(models):
    engine, seen = start(models, Capacity(2, 256, 2, 64 * PAGE)), queue.SimpleQueue()
    prompt = engine.base.renderer.question([Message("user", ("Hello",))])

    def deliver(token):
        if engine.generated == 1:  # on the engine's thread, so the order is fixed
            encoding = engine.encode_picture(engine.base.pixels(picture(0)))
            encoding.add_done_callback(lambda _: seen.put(engine.generated))

    chooser = Chooser(Sampling(ignore_eos=True))
    engine.submit(sequence_of(engine.base, prompt, None, None, 9, deliver, chooser))
    # One step reads the request for the picture, and one follows each of the tower's two layers.
    assert seen.get(timeout=60) == 1 + 1 + 2
    engine.close()


def test_when_the_engine_dies_open_requests_end_with_an_error(models):
    engine, tokens = start(models, Capacity(2, 256, 2, 64 * PAGE)), queue.SimpleQueue()
    prompt = engine.base.renderer.question([Message("user", ("Hello",))])
    prompt.tokens[0] = 10**6
    engine.submit(sequence_of(engine.base, prompt, None, None, 5, tokens.put, Chooser(Sampling())))
    assert isinstance(tokens.get(timeout=60), Unavailable) and not engine.alive
    with pytest.raises(Unavailable):
        engine.probe([1, 2])
