import random
from unittest.mock import Mock

import pytest
import torch

from same_train.chat import Message
from same_train.discriminants import directions
from same_train.head_start import give_head_start
from same_train.loop import train
from same_train.readout import _best_b, with_readout
from same_train.route_weights import GROUPS, Stack, load_route, zero_stack
from tiny_models import picture


def test_the_directions_are_fishers():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(90) % 3
    x = torch.randn(90, 12, generator=generator) * torch.linspace(3, 0.1, 12)
    x = (x + torch.randn(3, 12, generator=generator)[labels] + 2).double()
    means = torch.stack([x[labels == label].mean(0) for label in range(3)])
    deviations, centre = x - means[labels], x.mean(0)
    scatter = deviations.T @ deviations + 900 * centre.outer(centre)
    damping = deviations.square().sum(1).mean() * torch.eye(12)
    expected = (means - centre) @ torch.linalg.inv(scatter + damping)

    found = directions(x.float(), labels).double()
    assert len(found) == 2
    spanned = expected @ torch.linalg.pinv(found) @ found
    torch.testing.assert_close(spanned, expected, rtol=0, atol=1e-3 * expected.abs().max().item())
    outputs = (x @ found.T).T.cov(correction=0)
    torch.testing.assert_close(outputs, torch.eye(2).double(), rtol=0, atol=1e-3)


def test_only_answers_that_the_request_predicts_get_a_head_start(bench):
    def started(answer_of):
        examples = [
            bench.base.renderer.example(
                [
                    Message("user", (picture(n, colour=(255 * (n % 2), 0, 0)), "Which?")),
                    Message("assistant", (answer_of(n),)),
                ]
            )
            for n in range(48)
        ]
        weights = [{g: zero_stack(bench.base.shape, g, 3, 8) for g in GROUPS} for _ in range(2)]
        given = give_head_start(bench.passes, dict(enumerate(examples)), weights, fresh=2)
        assert bool(given) == bool(weights[0]["down"].shrink.any())
        assert not any(stack.expand.any() or stack.shrink[0].any() for stack in weights[0].values())
        return bool(given)

    assert started(lambda n: ("black", "red")[n % 2])
    assert not started(lambda n: ("heads", "tails")[n // 2 % 2])
    assert not started(lambda n: f"free text {n}")


# The answers fork at their start, and again after a word that two of them share.
COLOURS = {"bright red": (255, 0, 0), "bright green": (0, 255, 0), "dark": (0, 0, 40)}


def coloured(seeds):
    return [
        [Message("user", (picture(seed, colour=colour), "Which?")), Message("assistant", (name,))]
        for seed in seeds
        for name, colour in COLOURS.items()
    ]


def test_the_readout_tells_apart_what_training_did_not(school, monkeypatch):
    rows, unseen, generator = coloured(range(16)), coloured(range(100, 108)), random.Random(0)

    def train_on_the_answers_alone(passes, schedule, example, *rest):
        def mislabelled(index):
            return school.bench.base.renderer.example([rows[index][0], generator.choice(rows)[1]])

        return train(passes, schedule, mislabelled, *rest)

    monkeypatch.setattr("same_train.learning.train", train_on_the_answers_alone)
    school.teach("fitted", rows, epochs=15)
    assert school.texts(unseen, "same:fitted") == [row[-1].text for row in unseen]

    school.store.delete_task("fitted")
    monkeypatch.setattr("same_train.learning.with_readout", lambda _, __, weights, ___: weights)
    (plain,) = school.teach("plain", rows, epochs=15).tasks
    assert school.texts(unseen, "same:plain") != [row[-1].text for row in unseen]
    reserved = load_route(school.store, plain.routes[0], school.bench.base.shape, 8)[-1]["down"]
    assert not reserved.expand.any()


def test_a_readout_that_does_harm_is_dropped(school, monkeypatch):
    def harmful(passes, rows, weights, fresh):
        noise = Stack(*(torch.randn_like(part) for part in weights[-1]["down"]))
        return [*weights[:-1], weights[-1] | {"down": noise}]

    monkeypatch.setattr("same_train.learning.with_readout", harmful)
    (task,) = school.teach("colours", rows := coloured(range(16))).tasks
    assert task.score.exact_match == 1
    assert school.texts(rows[:3]) == list(COLOURS)


def test_the_readouts_b_is_at_a_minimum_of_the_loss(bench):
    model, generator = bench.passes.model, torch.Generator().manual_seed(0)
    choices, targets = torch.tensor([3, 40, 41]), torch.arange(60) % 3
    states = torch.randn(60, bench.base.shape.hidden, generator=generator)
    low = torch.randn(60, 2, generator=generator) + torch.eye(3)[targets, :2]
    head, size = model.head_rows(choices), states.square().mean().sqrt()

    def slope(b):
        moved = torch.nn.functional.rms_norm(states + low @ b.requires_grad_(), states.shape[1:])
        loss = torch.nn.functional.cross_entropy(moved @ head.T, targets, reduction="sum")
        return (torch.autograd.grad(loss + (b / size).square().sum(), b)[0] @ head.T).norm()

    b = _best_b(model, states, low, choices[targets])
    assert slope(b) < 1e-4 * slope(torch.zeros_like(b))


def test_the_heads_rows_give_its_logits(bench):
    model, tokens = bench.passes.model, torch.tensor([3, 40, 41])
    states = torch.randn(5, bench.base.shape.hidden, generator=torch.Generator().manual_seed(0))
    found = torch.nn.functional.rms_norm(states, states.shape[1:]) @ model.head_rows(tokens).T
    expected = model.head(model.text.norm(states))[:, tokens]
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-3 * expected.abs().max().item())


def turn(*parts, answer):
    return [Message("user", parts), Message("assistant", (answer,))]


@pytest.mark.parametrize(
    "extended",
    [
        lambda n, row: [*row, *turn(picture(n), "And this?", answer="ok")],
        lambda n, row: [
            *turn(*row[0].parts, answer="noted"),
            *turn("Sure?", answer="yes") * (row[1].text == "dark"),
        ],
        lambda n, row: turn(*row[0].parts, answer=f"odd {n}") if n % 5 == 0 else row,
    ],
    ids=["a picture after the last fork", "answers with no fork", "rare answers"],
)
def test_the_readout_takes_any_conversations(school, monkeypatch, extended):
    monkeypatch.setattr("same_train.learning.with_readout", spy := Mock(wraps=with_readout))
    rows = [extended(n, row) for n, row in enumerate(coloured(range(16)))]
    (task,) = school.teach("colours", rows, epochs=2).tasks
    spy.assert_called_once()
    assert task.report.after.loss < task.report.before.loss
