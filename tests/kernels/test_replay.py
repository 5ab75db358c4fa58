"""Buckets, padding and replay. With no GPU, a recording is its work, run again on its buffers."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from backends import TRITON_DEVICE, triton_backend
from rigs import random_route
from same_kernels.gpu.cuda import record_graphs
from same_kernels.gpu.plan import Tables
from same_kernels.gpu.replay import bucket_layouts, bucket_sizes
from same_kernels.interface import PAGE, Batch, Shape, StepLimits
from same_server.engine.bank import Bank, pack_route

SHAPE = Shape(1, 32, 40, 2, 1, 16, 8, 2 * PAGE, 1e-5)
LIMITS = StepLimits(sequences=4, tokens=32, routes=2, context=SHAPE.context, decodes=True)


def batch_of(spans, routes):
    """Sequence `s` adds the positions `spans[s]`, and owns pages 2s + 1 and 2s + 2."""
    width = max(2, 1 + max(span[-1] for span in spans) // PAGE)
    return Batch(
        np.array([position for span in spans for position in span], np.int32),
        np.cumsum([0, *map(len, spans)], dtype=np.int32),
        np.arange(1, 1 + width * len(spans), dtype=np.int32).reshape(-1, width),
        np.array(routes, np.int32),
    )


class Recorder:
    def __init__(self):
        self.recorded = self.replayed = 0

    def __call__(self, works):
        self.recorded += len(works)
        if TRITON_DEVICE.type == "cuda":
            works = record_graphs(works)
        else:
            for work in works:
                work()
        return [lambda work=work: self._replay(work) for work in works]

    def _replay(self, work):
        self.replayed += 1
        work()


class Layer:
    """Attention and a routed feed-forward, over a cache that is already in use."""

    def __init__(self, recorder=None):
        torch.manual_seed(0)
        self.backend = backend = triton_backend(torch.float32, recorder)
        sizes = (32, 64), (32, 80), (40, 32)
        self.qkv, *self.matrices = (backend.pack(nn.Linear(*size, bias=False)) for size in sizes)
        self.rotations = torch.rand(SHAPE.context, 16).to(backend.device)
        self.cache = backend.new_cache(SHAPE, 9)[0].normal_()
        self.bank = Bank(backend, SHAPE, 4, LIMITS.routes)
        self.load(1, seed=1)
        self.load(2, seed=2)

    def load(self, row, seed):
        self.bank.load(row, pack_route("", random_route(SHAPE, seed, 4), self.backend))

    def __call__(self, x, plan):
        ops = self.backend
        x = ops.attend(ops.project(x, self.qkv), self.rotations, self.cache, SHAPE, plan)
        residual = torch.zeros_like(x)
        return ops.feed_forward(x, residual, self.matrices, self.bank.layers[0], plan) + residual


def test_buckets_waste_little():
    assert bucket_sizes(1, 100, 16) == [1, 2, 4, 8, 16, 32, 48, 64, 80, 96, 100]
    assert bucket_sizes(16, 5, 64) == [5]
    assert max(b - a for a, b in pairwise(bucket_sizes(16, 1024, 64))) == 64


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from([1, 1, 2, 65])), min_size=1))
def test_every_batch_within_the_limits_has_a_bucket(sequences):
    routes, lengths = zip(*sorted(sequences[:15]), strict=True)
    layouts = bucket_layouts(StepLimits(15, 1024, 8, 4096, True))
    for spans in [range(length) for length in lengths], [range(7, 8)] * len(lengths):
        needed = Tables(batch_of(spans, routes)).layout
        first = next(layout for layout in layouts if layout.holds(needed))
        assert first.tokens < needed.tokens + 64 and first.tokens <= max(16, 2 * needed.tokens)


# Uninitialised padding rows may hold anything, which NumPy remarks on under the interpreter.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_padded_replay_equals_the_step_itself():
    recorder, eager = Recorder(), Layer()
    layer = Layer(recorder)
    replay = layer.backend.record_steps(layer, SHAPE.hidden, LIMITS)
    assert torch.equal(layer.cache[:, 1:], eager.cache[:, 1:]), "recording wrote to a live page"
    recorded = recorder.recorded

    def check(spans, routes):
        batch = batch_of(spans, routes)
        x = torch.randn(len(batch.positions), SHAPE.hidden, device=TRITON_DEVICE)
        got, expected = replay(x, batch), eager.backend.run(eager, x, batch)
        torch.testing.assert_close(got, expected, atol=2e-6, rtol=1e-5)
        torch.testing.assert_close(layer.cache[:, 1:], eager.cache[:, 1:], atol=2e-6, rtol=1e-5)

    check([range(20), range(3, 9), range(5, 6)], [0, 1, 2])
    check([range(20, 21), range(9, 10), range(6, 7), range(31, 32)], [1, 1, 2, 2])
    # The same bucket with a row fewer: the fourth sequence's page must be left alone.
    check([range(21, 22), range(10, 11), range(7, 8)], [0, 0, 2])
    check([range(2, 5)], [0])
    for own in layer, eager:
        own.load(2, seed=3)
    check([range(22, 23)], [2])
    assert (recorder.recorded, recorder.replayed) == (recorded, 5)

    check([range(30), range(30)], [1, 2])
    assert recorder.replayed == 5, "it fits no bucket"


def test_a_recorded_modules_results_outlive_its_next_replay():
    recorder, module = Recorder(), nn.Linear(4, 3, device=TRITON_DEVICE).requires_grad_(False)
    replay = triton_backend(torch.float32, recorder).record_module(module, (1, 4))
    inputs = torch.randn(2, 1, 4)
    results = torch.stack([replay(x) for x in inputs])
    torch.testing.assert_close(results, module(inputs.to(TRITON_DEVICE)))
    assert (recorder.recorded, recorder.replayed) == (1, 2)
