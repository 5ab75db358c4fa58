"""The engine's thread, with many sequences at once."""

import queue

import pytest

from rigs import packed_route, sequence_of
from same_kernels.interface import PAGE
from same_server.engine.capacity import Capacity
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


def test_when_the_engine_dies_open_requests_end_with_an_error(models):
    engine, tokens = start(models, Capacity(2, 256, 2, 64 * PAGE)), queue.SimpleQueue()
    prompt = engine.base.renderer.question([Message("user", ("Hello",))])
    prompt.tokens[0] = 10**6
    engine.submit(sequence_of(engine.base, prompt, None, None, 5, tokens.put, Chooser(Sampling())))
    assert isinstance(tokens.get(timeout=60), Unavailable) and not engine.alive
    with pytest.raises(Unavailable):
        engine.probe([1, 2])
