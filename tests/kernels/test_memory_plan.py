"""LLaVA-1.5-7B serves and learns on a 24 GB card and on an 80 GB one."""

from types import SimpleNamespace

import pytest
import torch

from backends import triton_backend
from same_kernels.interface import PAGE, Shape
from same_server.engine.bank import Bank
from same_server.engine.capacity import Capacity, plan_memory
from same_train.errors import InvalidInput
from same_train.memory import USUAL_BATCH_TOKENS, needs_checkpointing, route_parameters

GIB = 2**30
LLAVA = Shape(32, 4096, 11008, 32, 32, 128, 32064, 4096, 1e-5)
WEIGHT_BYTES = 2 * 7_063_427_072
CONTEXT_BYTES = GIB // 2


@pytest.fixture
def plan_for(monkeypatch):
    def plan(card_bytes, rank=8):
        card = SimpleNamespace(total_memory=card_bytes)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
        capacity = Capacity.of(torch.device("cuda"))
        bank = (capacity.routes + 1) * 2 * route_parameters(LLAVA, rank)
        free = int(card_bytes) - CONTEXT_BYTES - WEIGHT_BYTES - bank
        plan = plan_memory(free, capacity, LLAVA, rank, 2, 576)
        cache = (plan.pages + 1) * PAGE * 2**19  # half a MiB a token
        assert plan.step_bytes + plan.trainer_bytes + cache <= free
        return plan

    return plan


# What cards sold as 24 GB have: about 23.5 GiB, or 22 with error correction.
@pytest.mark.parametrize(("gibs", "tokens"), [(23.5, LLAVA.context), (22, 2048)])
def test_a_24_gb_card_learns_with_checkpointing(plan_for, gibs, tokens):
    plan = plan_for(gibs * GIB)
    assert plan.pages * PAGE >= tokens
    assert plan.checkpointing
    assert needs_checkpointing(LLAVA, USUAL_BATCH_TOKENS, plan.trainer_bytes)


def test_an_80_gb_card_learns_without_and_holds_64_pictures(plan_for):
    plan = plan_for(79 * GIB)
    assert plan.pages * PAGE >= 64 * 640
    assert not plan.checkpointing
    # The trainer asks once its process, experts and statistics have taken their share.
    free = plan.trainer_bytes - int(2.3 * GIB)
    assert not needs_checkpointing(LLAVA, USUAL_BATCH_TOKENS, free)
    assert needs_checkpointing(LLAVA, 4 * USUAL_BATCH_TOKENS, free)


def test_what_cannot_fit_is_refused_with_advice(plan_for):
    with pytest.raises(InvalidInput, match=r"too little for a KV cache\. Lower --resident-routes"):
        plan_for(23.5 * GIB, rank=32)


def test_the_arithmetic_matches_what_is_allocated():
    shape, backend = Shape(2, 24, 40, 4, 2, 16, 8, 4096, 1e-5), triton_backend(torch.float16)
    layers = Bank(backend, shape, rank=5, routes=3).layers
    bank = sum(buffer.numel() for layer in layers for own in layer for buffer in own.buffers)
    assert bank == 4 * route_parameters(shape, 5)

    capacity = Capacity(1024, 1024, 3, None)
    small, large = (
        plan_memory(free, capacity, shape, 5, 2, 4) for free in (1600 << 20, 1601 << 20)
    )
    assert backend.new_cache(shape, large.pages - small.pages).nbytes == 1 << 20
