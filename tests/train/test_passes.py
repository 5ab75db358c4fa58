"""A training step as a GPU takes it, on transformers' plain modules, against the CPU's kernels."""

import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from backends import triton_backend
from rigs import random_route
from same_kernels.cpu.backend import CpuBackend
from same_train.chat import Message
from same_train.frozen import FrozenModel
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from same_train.passes import Passes
from tiny_models import picture

CONVERSATIONS = [
    [Message("user", (picture(1), "What?")), Message("assistant", ("a pear",))],
    [Message("user", ("And now?",)), Message("assistant", ("nothing",))],
]


def gradients(folder, backend, compiled=False, checkpointed=False):
    layers_run = []
    base, weights = load_model(ModelOptions(model=str(folder)), backend)
    passes = Passes(model := FrozenModel(base, weights, lambda: layers_run.append(1)), 2)
    passes.route.load(random_route(base.shape, seed=1))
    with model.training(compiled):
        if checkpointed:
            model.checkpoint_gradients()
        (passes.loss([base.renderer.example(turns) for turns in CONVERSATIONS]) / 16).backward()
    # Two layers of the tower, and two of the decoder in each direction.
    assert len(layers_run) >= 6
    return [parameter.grad.cpu() for parameter in passes.route.parameters()]


def test_compiled_and_checkpointed_layers_give_the_same_gradients(models):
    expected = gradients(models["llava"], CpuBackend(torch.float32))
    compiler = CompileCounterWithBackend("aot_eager")
    with torch.compiler.set_stance(force_backend=compiler):
        for checkpointed in (False, True):
            found = gradients(models["llava"], triton_backend(torch.float32), True, checkpointed)
            assert_close(found, expected, rtol=0, atol=1e-5)
    # At most a graph for each layer in each of the two runs: none is broken into pieces.
    assert 2 <= compiler.frame_count <= 4
