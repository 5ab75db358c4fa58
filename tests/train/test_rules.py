"""Each rule, and the experts' forward pass, against its equation on dense float64 matrices."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from rigs import random_route
from same_train.experts import AttachedRoute
from same_train.frozen import FrozenModel
from same_train.methods import DEFAULT, PRESETS, PUBLISHED, TUNED
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from same_train.rules import expert_activation
from same_train.rules.covariance import Covariance
from same_train.rules.curvature_scaling import scale_a, scale_b
from same_train.rules.history import History
from same_train.rules.spectral_routing import steer_router
from same_train.rules.steering import Steering

INPUTS, CPU, DAMPING = 24, torch.device("cpu"), TUNED.damping


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rows(count):
    return torch.randn(count, INPUTS) * torch.linspace(3, 0.1, INPUTS) + 0.5


def covariance_of(*batches, **options):
    covariance = Covariance.empty(INPUTS, CPU)
    for x in batches:
        covariance = covariance.merged(x, replace(TUNED, **{"energy": 1.0} | options))
    return covariance


def dense(x):
    return x.double().T @ x.double() / len(x)


def damped_inverse(matrix):
    damping = DAMPING * matrix.trace() / len(matrix)
    return damping * torch.linalg.inv(matrix + damping * torch.eye(len(matrix)))


def close(actual, expected):
    assert_close(
        actual.double(), expected.double(), rtol=0, atol=1e-4 * expected.abs().max().item()
    )


def test_merging_gives_the_covariance_of_all_rows():
    batches = rows(7), rows(40), rows(5)
    merged, whole = covariance_of(*batches), dense(torch.cat(batches))
    close(merged.vectors * merged.values @ merged.vectors.T, whole)
    close(merged.vectors.T @ merged.vectors, torch.eye(INPUTS))
    close(merged.trace, whole.trace())


def test_the_fewest_components_that_hold_the_energy_are_kept():
    x = rows(60)
    values = torch.linalg.eigvalsh(dense(x)).flip(0)
    kept = covariance_of(x, energy=0.9).values
    close(kept, values[: len(kept)])
    assert kept[:-1].sum() < 0.9 * values.sum() <= kept.sum()
    capped = covariance_of(x, components=3)
    close(capped.values, values[:3])
    close(capped.trace, values.sum())


def test_rule_1():
    x, update = rows(10), torch.randn(4, INPUTS)
    values, vectors = (part.flip(-1)[..., :10] for part in torch.linalg.eigh(dense(x)))
    smooth = torch.stack([values[max(0, i - 1) : i + 2].mean() for i in range(10)])
    damping = DAMPING * dense(x).trace() / INPUTS
    inside = vectors @ torch.diag(damping / (smooth + damping)) @ vectors.T
    outside = torch.eye(INPUTS) - vectors @ vectors.T
    close(steer_router(update, covariance_of(x), TUNED), update.double() @ (inside + outside))


def test_rule_2():
    x, a = rows(12), torch.randn(3, 4, INPUTS)
    for_a, for_b = torch.randn(12, INPUTS), torch.randn(9, 12)
    close(scale_a(for_a, covariance_of(x), TUNED), for_a.double() @ damped_inverse(dense(x)))
    blocks = torch.block_diag(*(damped_inverse(dense(x @ own.T)) for own in a))
    close(scale_b(for_b, a, covariance_of(x), TUNED), for_b.double() @ blocks)


def test_rules_1_and_2_as_published():
    x, update = rows(60), torch.randn(4, INPUTS)
    covariance = Covariance.empty(INPUTS, CPU).merged(x, PUBLISHED)
    kept = len(covariance.values)
    values, vectors = (part.flip(-1)[..., :kept] for part in torch.linalg.eigh(dense(x)))
    outside, mu = torch.eye(INPUTS) - vectors @ vectors.T, 0.9
    smooth = torch.stack([values[max(0, i - 1) : i + 2].mean() for i in range(kept)])
    steering = vectors @ torch.diag(1 / smooth) @ vectors.T + outside
    close(steer_router(update, covariance, PUBLISHED), update.double() @ steering)
    inverse = vectors @ torch.diag(1 / (values + mu)) @ vectors.T + outside / mu
    close(scale_a(update, covariance, PUBLISHED), mu * update.double() @ inverse)


def test_routing_entropy():
    weights = torch.tensor([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.25] * 4])
    assert expert_activation.entropy_of(weights) == pytest.approx((0 + 0.5 + 1) / 3)


def test_rule_3():
    x, routers = rows(9), torch.randn(5, 1, INPUTS) / 8
    weights, energy = (x @ routers[:, 0].T).softmax(1), x.square().sum(1, keepdim=True)
    close(expert_activation.utilisation(x, routers), weights.mean(0))
    close(expert_activation.importance(x, routers), (weights * energy).sum(0) / energy.sum())
    # The scores are 0 - 0, 1 - 1, 0.5 - 0.25, 0.75 - 0.1 and 0.3 - 0.25.
    useful, important = torch.tensor([[1, 3, 2, 2.5, 1.6], [10, 30, 15, 12, 15]])
    assert expert_activation.activate(useful, important) == [3, 2]


@pytest.fixture
def attached(models):
    model = FrozenModel(
        *load_model(ModelOptions(model=str(models["llava"]), device="cpu", dtype="float32"))
    )
    route, weights = AttachedRoute(model.text), random_route(model.base.shape, seed=0)
    route.load(weights)
    return model, route, weights


def test_a_routed_projection_and_its_gradient(attached, models):
    _, route, weights = attached
    original = load_model(ModelOptions(model=str(models["llava"]), device="cpu"))[1].module
    frozen = original.get_decoder().layers[0].mlp.up_proj.weight.double()
    shrink, expand = (part[:, 1].double() for part in weights[0]["gate_up"])
    x = torch.randn(5, 96, requires_grad=True)
    omega = (x.double() @ shrink[:, -1].T).softmax(1)
    expected = x.double() @ frozen.T + sum(
        omega[:, i, None] * (x.double() @ shrink[i, :-1].T @ expand[i]) for i in range(len(shrink))
    )
    actual = route.layers[0]["gate_up"][1](x)
    close(actual, expected)
    close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (actual, expected)))
    assert_close(route.dump(), weights)


def test_the_rules_reach_every_gradient_once_there_is_a_history(attached):
    model, route, weights = attached
    empty = History.empty(model.base.shape, CPU)
    inputs = {place: torch.randn(30, len(c.vectors)) for place, c in empty.covariances.items()}
    numbers = [list(range(len(layer["down"].shrink))) for layer in weights]
    later = History.from_tensors(empty.after(inputs, weights, numbers, TUNED).to_tensors(), CPU)
    assert later.experts_made == 8
    close(later.importance.sum(1), torch.full((2,), 2.0))

    def changed(history, method=DEFAULT, fresh=0):
        for parameter in route.parameters():
            parameter.grad = torch.ones_like(parameter)
        (steering := Steering(method, history, fresh=fresh)).observe(inputs)
        steering.apply(route)
        return {
            tuple(
                bool((g != 1).any())
                for g in (p.shrink.grad[p.router], p.shrink.grad[p.a], p.expand.grad)
            )
            for *_, projections in route.groups()
            for p in projections
        }

    assert changed(empty) == {(True, False, False)}
    assert changed(later) == {(True, True, True)}
    assert changed(later, PRESETS["paper"]) == {(True, True, False)}
    assert changed(later, PRESETS["paper-rule-1"]) == {(True, False, False)}
    assert changed(later, PRESETS["moelora"]) == {(False, False, False)}
    changed(later, fresh=2)
    down = route.layers[0]["down"][0]
    for by_expert in (down.shrink.grad[down.a], down.expand.grad.T):
        assert [bool((own != 1).any()) for own in by_expert.split(8)] == [True] * 6 + [False] * 2
