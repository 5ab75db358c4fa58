"""Points fresh experts at what tells a task's answers apart, before training begins.

A random A must first find the few directions of its input that matter, which takes most of a short
run. Where answers recur, Fisher's discriminants of the frozen activations give them at once:

    A ∝ (M − m) (S + λI)⁻¹,    M the mean input for each answer, S the scatter about those means

B still starts at zero, so the model is unchanged until training decides what to make of them.
"""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from same_train.passes import Passes
from same_train.render import Prompt
from same_train.route_weights import RouteWeights

EXAMPLES = 512
_DEPTH = 1 / 3  # of the layers. Those above know no more of the request, and cost more to read.
_FEWEST_OF_AN_ANSWER = 4
_DAMPING = 1.0  # λ, as a share of the mean squared distance from an answer's mean
_GAIN = 4.0  # the spread of each direction's output
_FOLDS = 4
_STANDARD_ERRORS = 3  # by which the discriminants must beat the commonest answer


def give_head_start(
    passes: Passes, examples: Sequence[Prompt], weights: RouteWeights, fresh: int
) -> bool:
    """Rewrites A of each layer's last `fresh` experts. False if that would only fit noise."""
    answers = [tuple(example.tokens[at] for at in example.answers) for example in examples]
    common = [a for a, count in Counter(answers).items() if count >= _FEWEST_OF_AN_ANSWER]
    usable = [(e, common.index(a)) for e, a in zip(examples, answers, strict=True) if a in common]
    if len(common) < 2 or 2 * len(usable) < len(examples):
        return False
    prompts, labels = [e for e, _ in usable], torch.tensor([label for _, label in usable])

    # The first layer is cheap to read, and settles whether the picture or the text tells more.
    first = passes.pooled_inputs(prompts, layers=1)[0, "gate_up"]
    accuracy, part = max((_accuracy(first[:, part], labels), part) for part in range(2))
    chance = labels.bincount().max().item() / len(labels)
    if accuracy < chance + _STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / len(labels)):
        return False
    depth = math.ceil(_DEPTH * len(weights))
    for (layer, group), x in passes.pooled_inputs(prompts, depth).items():
        a = weights[layer][group].shrink[-fresh:, :, :-1]  # [experts, P, rank, inputs]
        for index, row in enumerate(directions(x[:, part], labels)[: fresh * a.shape[2]]):
            a[index % fresh, :, index // fresh] = _GAIN * row
    return True


def directions(x: Tensor, labels: Tensor) -> Tensor:
    """Strongest first. Over the rows of `x`, their outputs are uncorrelated, with variance 1."""
    discriminants = _discriminants(x, labels)[0]
    _, sizes, mixes = torch.linalg.svd((x - x.mean(0)) @ discriminants.T, full_matrices=False)
    kept = min(len(discriminants) - 1, int((sizes > 1e-3 * sizes[0]).sum()))
    return mixes[:kept] @ discriminants / sizes[:kept, None] * math.sqrt(len(x))


def _discriminants(x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """One for each label, and the labels' means."""
    members = torch.nn.functional.one_hot(labels).T.to(x)
    means, centre = members @ x / members.sum(1, keepdim=True).clamp(min=1), x.mean(0)
    deviations = x - means[labels]
    damping = _DAMPING * deviations.square().sum(1).mean() + 1e-6 * centre.square().sum() + 1e-12
    # An expert has no bias, so what all inputs share must count as noise too.
    noise = torch.cat([deviations, 30 * centre[None]]).double()
    gram = noise @ noise.T + damping * torch.eye(len(noise))
    centred = (means - centre).double()
    return (centred - centred @ noise.T @ torch.linalg.solve(gram, noise)).float(), means


def _accuracy(x: Tensor, labels: Tensor) -> float:
    """On rows that were left out of the fit."""
    right = 0
    for fold in range(_FOLDS):
        out = torch.arange(len(x)) % _FOLDS == fold
        discriminants, means = _discriminants(x[~out], labels[~out])
        offsets = (discriminants * (means + x[~out].mean(0))).sum(1) / 2
        right += int(((x[out] @ discriminants.T - offsets).argmax(1) == labels[out]).sum())
    return right / len(x)
