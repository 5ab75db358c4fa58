import torch

from same_train.chat import Message
from same_train.head_start import directions, give_head_start
from same_train.route_weights import GROUPS, zero_stack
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
        give_head_start(bench.passes, examples, weights, fresh=2)
        assert not any(stack.expand.any() or stack.shrink[0].any() for stack in weights[0].values())
        return bool(weights[0]["down"].shrink.any())

    assert started(lambda n: ("black", "red")[n % 2])
    assert not started(lambda n: ("heads", "tails")[n // 2 % 2])
    assert not started(lambda n: f"free text {n}")
