"""Points fresh experts at what tells a task's answers apart, before training begins.

A random A must first find the few directions of its input that matter, which takes most of a short
run. Where answers recur, the discriminants of the frozen activations give them at once. B still
starts at zero, so the model is unchanged until training decides what to make of them.
"""

import math
from collections import Counter
from collections.abc import Sequence

import torch

from same_train.discriminants import accuracy, directions
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.route_weights import RouteWeights

EXAMPLES = 512
_DEPTH = 1 / 3  # of the layers. Those above know no more of the request, and cost more to read.
RECURS = 4  # examples of an answer, at least
GAIN = 4.0  # the spread of each direction's output
_STANDARD_ERRORS = 3  # by which the discriminants must beat the commonest answer


def with_common_answers(examples: Sequence[Prompt]) -> list[Prompt]:
    """Those whose answers recur. None, unless they are most of `examples` and give a choice."""
    counts = Counter(example.answer_tokens for example in examples)
    common = [own for own in examples if counts[own.answer_tokens] >= RECURS]
    choices = len({example.answer_tokens for example in common})
    return common if choices > 1 and 2 * len(common) >= len(examples) else []


def give_head_start(
    passes: Passes, examples: Sequence[Prompt], weights: RouteWeights, fresh: int
) -> bool:
    """Rewrites A of each layer's last `fresh` experts. False if that would only fit noise."""
    numbers: dict[tuple[int, ...], int] = {}
    labels = torch.tensor([numbers.setdefault(own.answer_tokens, len(numbers)) for own in examples])

    # The first layer is cheap to read, and settles whether the picture or the text tells more.
    first = passes.pooled_inputs(examples, layers=1)[0, "gate_up"]
    best, part = max((accuracy(first[:, part], labels), part) for part in range(2))
    chance = labels.bincount().max().item() / len(labels)
    if best < chance + _STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / len(labels)):
        return False
    depth = math.ceil(_DEPTH * len(weights))
    for (layer, group), x in passes.pooled_inputs(examples, depth).items():
        weights[layer][group].deal(fresh, a=GAIN * directions(x[:, part], labels))
    return True
