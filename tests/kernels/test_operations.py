"""Each operation of each back end against float64, through the common interface."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

from backends import BACKENDS, TRITON_DEVICE, triton_backend
from same_kernels.gpu.self_check import Trial
from same_kernels.interface import PAGE, Batch, Shape

# The largest error of any row, as a share of its length.
TOLERANCES = {
    "cpu-float32": 3e-6,
    "cpu-int16": 1e-3,
    "triton-float32": 3e-6,
    "triton-float16": 1.5e-3,
    "triton-bfloat16": 1.2e-2,
}


def shape_of(hidden, ffn, heads, kv_heads, head_size):
    return Shape(1, hidden, ffn, heads, kv_heads, head_size, 8, 512, 1e-5)


# Each with a rank. An input past 1024 is split in prompts too, not only in decode.
SIZES = {
    "groups of 3, odd rank": (shape_of(96, 200, 6, 2, 16), 5),
    "split inputs, heads of 80": (shape_of(72, 1100, 2, 2, 80), 4),
    "rank 64, heads of 128": (shape_of(40, 56, 1, 1, 128), 64),
    "groups of 20, rank 33": (shape_of(24, 40, 20, 1, 24), 33),
}
SMALL = shape_of(40, 56, 4, 2, 16)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_norm_attention_and_experts(backend, size):
    errors = dict(Trial(BACKENDS[backend][0](), *SIZES[size], sequences=5).errors())
    assert len(errors) == 10
    assert not {name: error for name, error in errors.items() if not error < TOLERANCES[backend]}


@pytest.mark.parametrize("name", BACKENDS)
def test_a_packed_matrix_gives_its_linears_side_by_side(name):
    torch.manual_seed(0)
    backend = BACKENDS[name][0]()
    linears = [nn.Linear(72, size, bias=False).requires_grad_(False) for size in (40, 8, 24)]
    x = torch.randn(5, 72).to(backend.dtype)
    expected = torch.cat([x.double() @ linear.weight.double().T for linear in linears], 1)
    got = backend.project(x.to(backend.device), backend.pack(*linears)).cpu()
    assert (got - expected).norm() < TOLERANCES[name] * expected.norm()


@pytest.mark.parametrize("name", BACKENDS)
def test_a_sequence_reads_pages_that_a_later_one_writes_in_the_same_step(name):
    backend = BACKENDS[name][0]()
    generator = torch.Generator().manual_seed(0)
    whole = torch.randn(PAGE + 3, 8 * 16, generator=generator).to(backend.device, backend.dtype)
    rotations = torch.rand(2 * PAGE, 16, generator=generator).to(backend.device)
    cache = backend.new_cache(SMALL, 4)[0].fill_(torch.nan)
    tables = [
        [*range(PAGE, PAGE + 3), *range(PAGE + 3)],
        [0, 3, PAGE + 6],
        [[1, 2], [1, 3]],
        [0, 0],
    ]
    out = backend.run(
        lambda qkv, plan: backend.attend(qkv, rotations, cache, SMALL, plan),
        torch.cat([whole[PAGE:], whole]),
        Batch(*(np.array(table, np.int32) for table in tables)),
    )
    assert (out[:3] - out[-3:]).norm() < TOLERANCES[name] * out[-3:].norm()


def test_packed_weights_exist_once():
    linears = [nn.Linear(8, size, bias=False, device=TRITON_DEVICE) for size in (4, 2)]
    before = [linear.weight.detach().clone() for linear in linears]
    matrix = triton_backend(torch.float32).pack(*linears)
    for linear, weight in zip(linears, before, strict=True):
        assert linear.weight.untyped_storage().data_ptr() == matrix.data_ptr()
        assert torch.equal(pickle.loads(pickle.dumps(linear)).weight, weight)
