from dataclasses import replace

import pytest
import torch

from same_train.chat import Message
from same_train.render import Prompt
from same_train.soft_targets import with_soft_targets


def softened(answers, x):
    """Example n has answer n modulo their number, after a prompt of one token."""
    labels = torch.arange(len(x)) % len(answers)
    examples = [Prompt([0, *answers[n]], {}, [*range(1, 1 + len(answers[n]))]) for n in labels]
    return with_soft_targets(examples, x, labels)


def test_a_target_is_shared_with_the_answer_that_the_example_came_close_to():
    means = torch.tensor([[4.0, 0], [0, 4], [-4, -4]])
    x = means.repeat(20, 1) + 0.3 * torch.randn(60, 2, generator=torch.Generator().manual_seed(0))
    x[0], x[3] = 0.7 * means[0] + 0.3 * means[1], means[2]
    examples = softened([(5, 6, 9), (5, 7, 9), (8, 9)], x)

    close, mislabelled, usual = examples[0], examples[3], examples[6]
    assert [list(shares) for shares in close.soft.values()] == [[5, 8], [6, 7]]
    assert 0.5 > close.soft[2][7] > 3 * usual.soft[2][7]
    assert mislabelled.soft == {}
    assert list(examples[2].soft) == [1]
    assert all(sum(own.values()) == pytest.approx(1) for e in examples for own in e.soft.values())


def test_later_turns_keep_their_labels():
    labels = torch.arange(40) % 2
    examples = [Prompt([0, 5, 9, 0, 6 + int(n), 9], {}, [1, 2, 4, 5]) for n in labels]
    x = labels[:, None] + 0.1 * torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    assert with_soft_targets(examples, x, labels) == examples


def test_many_rivals_together_never_outweigh_the_right_answer():
    noise = 0.01 * torch.randn(400, 100, generator=torch.Generator().manual_seed(0))
    # Every other answer begins with the same token.
    answers = [(2, 9), *((1, 10 + n) for n in range(99))]
    for example in softened(answers, torch.eye(100).repeat(4, 1) + noise):
        assert example.soft
        assert all(shares[example.tokens[at]] > 0.9 for at, shares in example.soft.items())


def test_the_loss_is_the_cross_entropy_with_the_shares(bench):
    bench.passes.route.unload()
    batch = [
        bench.base.renderer.example([Message("user", ("Which?",)), Message("assistant", (answer,))])
        for answer in ("this one", "the other one")
    ]
    logits, tokens = bench.passes.predict(batch)
    targets = torch.nn.functional.one_hot(tokens, logits.shape[1]).float()
    row = len(batch[0].answers) + 1
    targets[row] *= 0.75
    targets[row, 3] = 0.25
    batch[1] = replace(batch[1], soft={batch[1].answers[1]: {int(tokens[row]): 0.75, 3: 0.25}})
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    torch.testing.assert_close(bench.passes.loss(batch), expected)


@pytest.mark.parametrize(("examples", "expected"), [(512, True), (24, False)])
def test_only_a_dataset_that_the_classifier_saw_whole_trains_on_them(
    school, monkeypatch, examples, expected
):
    rows = [
        [Message("user", (f"Order {n} is {state}.",)), Message("assistant", (answer,))]
        for n in range(20)
        for state, answer in (("lost", "refund"), ("here now", "close"))
    ]
    seen, loss = [], school.bench.passes.loss
    monkeypatch.setattr(school.bench.passes, "loss", lambda b: seen.extend(b) or loss(b))
    monkeypatch.setattr("same_train.learning.EXAMPLES", examples)
    school.teach("orders", rows, epochs=1)
    assert {bool(example.soft) for example in seen} == {expected}
