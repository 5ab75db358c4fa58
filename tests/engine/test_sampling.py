import pytest
import torch

from same_server.engine.sampling import Chooser, Sampling, sample

WEIGHTS = torch.tensor([0.1, 0.4, 0.0, 0.3, 0.2])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, WEIGHTS),
        ({"temperature": 0.5}, WEIGHTS**2),
        ({"top_k": 2}, [0, 4, 0, 3, 0]),
        ({"top_p": 0.75}, [0, 4, 0, 3, 2]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3, 0]),
        ({"logit_bias": {1: -100}}, [1, 0, 0, 3, 2]),
    ],
)
def test_draws_follow_the_distribution(options, expected):
    choosers = [Chooser(Sampling(seed=seed, **options)) for seed in range(6000)]
    tokens = sample(WEIGHTS.log().repeat(len(choosers), 1), choosers).tokens
    shares, expected = tokens.bincount(minlength=5) / len(tokens), torch.as_tensor(expected)
    assert (shares - expected / expected.sum()).abs().max() < 0.02
    assert torch.equal(shares == 0, expected == 0)


def test_a_nucleus_wider_than_the_shortlist_is_whole():
    choosers = [Chooser(Sampling(seed=seed, top_p=0.5)) for seed in range(400)]
    tokens = sample(torch.linspace(0.01, 0, 2000).repeat(400, 1), choosers).tokens
    assert 950 < tokens.max() < 1000


def test_a_seed_gives_the_same_token_in_any_batch():
    logits = torch.randn(12, 3000, generator=torch.Generator().manual_seed(0)) * 3
    options = [{}, {"top_p": 0.99}, {"top_k": 5}, {"temperature": 0}] * 3

    def choosers():
        return [Chooser(Sampling(seed=seed, **own)) for seed, own in enumerate(options)]

    alone = [sample(row[None], [own]).tokens for row, own in zip(logits, choosers(), strict=True)]
    assert torch.equal(sample(logits, choosers()).tokens, torch.cat(alone))


def test_penalties():
    chooser = Chooser(Sampling(presence_penalty=1, frequency_penalty=0.5, repetition_penalty=2))
    for token in (0, 0, 1):
        chooser.accept(token)
    chooser.adjust(logits := torch.tensor([4.0, -4.0, 4.0]))
    assert logits.tolist() == [4 / 2 - 1 - 1, -4 * 2 - 1 - 0.5, 4]
