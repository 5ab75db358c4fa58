"""The start-up check stops a server whose kernels are wrong, and says which."""

from dataclasses import replace

import pytest
import torch

from backends import triton_backend
from same_kernels.gpu import attention, backend, norm, rotary
from same_kernels.interface import KernelFault, Shape
from same_server.engine.capacity import Capacity
from same_server.engine.engine import Engine
from same_train.errors import Unavailable
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions

SHAPE = Shape(1, 40, 56, 1, 1, 16, 8, 512, 1e-5)


def with_twice_eps(right, x, residual, weight, eps):
    return right(x, residual, weight, 2 * eps)


def at_position_zero(right, qkv, rotations, cache, shape, plan):
    return right(qkv, rotations, cache, shape, replace(plan, positions=0 * plan.positions))


def one_nan_in_decode(right, queries, cache, plan, processors):
    out = right(queries, cache, plan, processors)
    if plan.kind.decode:
        out[-1, -1] = torch.nan
    return out


def an_expert_short(right, x, experts, projections, plan):
    lows = right(x, experts, projections, plan)
    lows[:, :, -experts.rank :] = 0
    return lows


def failing_to_launch(right, *arguments):
    raise RuntimeError("no kernel image is available")


def sabotage(monkeypatch, module, name, fault):
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: fault(right, *arguments))


@pytest.mark.parametrize(
    ("module", "name", "fault", "message"),
    [
        (norm, "add_norm", with_twice_eps, "the residual sum and norm is off by"),
        (rotary, "rotate_and_store", at_position_zero, "attention, in a batch of prompts, is off"),
        (attention, "attend", one_nan_in_decode, "attention, in a full decode step, is off by nan"),
        (backend, "shrink", an_expert_short, "the routed feed-forward, in a batch of prompts"),
        (backend, "expand_into", failing_to_launch, "did not run .no kernel image"),
    ],
)
def test_it_names_a_broken_kernel(monkeypatch, module, name, fault, message):
    sabotage(monkeypatch, module, name, fault)
    with pytest.raises(KernelFault, match=message):
        triton_backend(torch.float16).check(SHAPE, rank=4, sequences=1)


def test_the_engine_does_not_start_on_one(monkeypatch, models):
    sabotage(monkeypatch, norm, "add_norm", failing_to_launch)
    loaded = load_model(ModelOptions(model=str(models["llava"])), triton_backend(torch.float16))
    with pytest.raises(Unavailable, match=r"failed their self-check in torch\.float16"):
        Engine(*loaded, Capacity(1, 16, 1, 64))
