"""Work that belongs to no request: to warm the engine up, or to time it. Both wait for it."""

import queue

import numpy as np

from same_server.engine.engine import Engine
from same_server.engine.sampling import Chooser, Sampling
from same_server.engine.sequence import Sequence, Token


def try_prompt(engine: Engine, tokens: list[int], new_tokens: int) -> None:
    answer: queue.SimpleQueue[Token | Exception] = queue.SimpleQueue()
    engine.submit(Sequence(list(tokens), len(tokens) + new_tokens, answer.put, Chooser(Sampling())))
    while not isinstance(token := answer.get(), Exception):
        if token.finish:
            return
    raise token


def try_picture(engine: Engine) -> None:
    size = engine.base.foundation.pictures.size
    engine.encode_picture(np.zeros((3, size, size), np.float32)).result()
