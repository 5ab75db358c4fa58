"""Points fresh experts at what tells a task's answers apart, before training begins.

A random A must first find the few directions of its input that matter, which takes most of a short
run. Where answers recur, the discriminants of the frozen activations give them at once. B still
starts at zero, so the model is unchanged until training decides what to make of them.
"""

import math
from collections import Counter
from collections.abc import Mapping

import torch

from same_train.discriminants import accuracy, directions
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.route_weights import RouteWeights
from same_train.soft_targets import with_soft_targets

EXAMPLES = 512
_DEPTH = 1 / 3  # of the layers. Those above know no more of the request, and cost more to read.
RECURS = 4  # examples of an answer, at least
# The spread of each direction's output, over pictures and over texts. Single tokens stray much
# further than those means, and words most of all. With more gain, training turns rough.
_GAINS = 2.0, 1.0
_STANDARD_ERRORS = 3  # by which the discriminants must beat the commonest answer


def give_head_start(
    passes: Passes, examples: Mapping[int, Prompt], weights: RouteWeights, fresh: int
) -> dict[int, Prompt]:
    """Rewrites A of each layer's last `fresh` experts, and returns `examples` with soft targets.

    Returns none, and does nothing, if that would only fit noise.
    """
    if not (indices := _with_common_answers(examples)):
        return {}
    common = [examples[index] for index in indices]
    numbers: dict[tuple[int, ...], int] = {}
    labels = torch.tensor([numbers.setdefault(own.answer_tokens, len(numbers)) for own in common])

    # The first layer is cheap to read, and settles whether the picture or the text tells more.
    first = passes.pooled_inputs(common, layers=1)[0, "gate_up"]
    best, part = max((accuracy(first[:, part], labels), part) for part in range(2))
    chance = labels.bincount().max().item() / len(labels)
    if best < chance + _STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / len(labels)):
        return {}
    depth = math.ceil(_DEPTH * len(weights))
    for (layer, group), x in passes.pooled_inputs(common, depth).items():
        weights[layer][group].deal(fresh, a=_GAINS[part] * directions(x[:, part], labels))
    softened = with_soft_targets(common, first[:, part], labels)
    return {**examples, **dict(zip(indices, softened, strict=True))}


def _with_common_answers(examples: Mapping[int, Prompt]) -> list[int]:
    """Those whose answers recur. None, unless they are most of `examples` and give a choice."""
    counts = Counter(example.answer_tokens for example in examples.values())
    common = [index for index, own in examples.items() if counts[own.answer_tokens] >= RECURS]
    choices = sum(count >= RECURS for count in counts.values())
    return common if choices > 1 and 2 * len(common) >= len(examples) else []
