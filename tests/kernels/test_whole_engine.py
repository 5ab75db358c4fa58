"""The whole engine on the Triton kernels, with padded and replayed steps, beside transformers."""

import queue
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from backends import TRITON_DEVICE, triton_backend
from rigs import packed_route, reference_logits, sequence_of
from same_server.engine.capacity import Capacity
from same_server.engine.engine import Engine
from same_server.engine.runner import Runner
from same_server.engine.sampling import Chooser, Sampling
from same_train.chat import Message
from same_train.frozen import FrozenModel
from same_train.gate.features import probe_tokens
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from tiny_models import picture

# Uninitialised padding rows may hold anything, which NumPy remarks on under the interpreter.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each with the seed of its route and the length of its answer. The bank holds one route, so the
# last request waits for the first one's row.
REQUESTS = [
    ([Message("user", (picture(1, (70, 70)), "What?"))], 1, 3),
    ([Message("user", ("Hi",))], None, 4),
    ([Message("user", ("Hi",))], 2, 2),
]


def load(folder):
    recorder = None if TRITON_DEVICE.type == "cuda" else list
    return load_model(ModelOptions(model=str(folder)), triton_backend(torch.float32, recorder))


@pytest.fixture(scope="module", params=[("llava", True), ("smolvlm", False)], ids=str)
def served(request, models):
    family, overlap = request.param
    engine = Engine(*load(models[family]), Capacity(3, 32, 1, 256), overlap=overlap)
    yield models[family], engine
    engine.close()


def test_it_answers_as_transformers_does(served):
    folder, engine = served
    base, asked = engine.base, []

    def encode(pixels):
        return engine.encode_picture(pixels).result()

    for conversation, seed, length in REQUESTS:
        prompt, tokens = base.renderer.question(conversation), queue.SimpleQueue()
        chooser = Chooser(Sampling(temperature=0, ignore_eos=True, logprobs=0))
        route = packed_route(base, seed)
        engine.submit(sequence_of(base, prompt, encode, route, length, tokens.put, chooser))
        asked.append((prompt, seed, length, tokens))
    for prompt, seed, length, tokens in asked:
        answer = [tokens.get(timeout=300) for _ in range(length)]
        whole = prompt.tokens + [token.id for token in answer[:-1]]
        logits = reference_logits(folder, base, whole, list(prompt.pictures.values()), seed)
        best = logits[-length:].log_softmax(-1).max(-1)
        assert [token.id for token in answer] == best.indices.tolist()
        assert [token.logprob for token in answer] == pytest.approx(best.values.tolist(), abs=1e-4)


def test_its_probe_reads_what_the_trainer_reads(served):
    folder, engine = served
    texts = ["Which fruit?", "Hi"]
    probes = [engine.probe(probe_tokens(engine.base.renderer, text)) for text in texts]
    expected = FrozenModel(*load(folder)).read_texts(texts)
    np.testing.assert_allclose([probe.result() for probe in probes], expected, atol=2e-6)


def test_a_trainer_process_runs_on_its_weights(models, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import trainer_side

    base, weights = load(models["llava"])
    pixels = base.pixels(picture(1))
    expected = Runner(base, weights, Capacity(1, 16, 1, 64)).encode_picture(pixels)
    with ProcessPoolExecutor(1, torch.multiprocessing.get_context("spawn")) as trainer:
        options = ModelOptions(model=str(models["llava"]))
        got = trainer.submit(trainer_side.encode_picture, options, weights, pixels).result()
    np.testing.assert_allclose(got, expected.cpu().numpy(), atol=1e-6)
    assert all(parameter.is_shared() for parameter in weights.module.parameters())
