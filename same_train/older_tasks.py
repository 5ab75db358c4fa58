"""Moves older tasks to the versions of their experts that a new task trained, where it is safe.

A task that moves shares those experts' storage with the new one. Any other is left untouched.
"""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from same_train.checkpoints.manifest import Task
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from same_train.passes import Passes, score_of
from same_train.render import Prompt
from same_train.route_weights import (
    Experts,
    RouteWeights,
    Tensors,
    copy_expert,
    experts_of,
    load_route,
    write_route,
)

FEWEST_WITNESSES = 16
_MOST_DIVERGENCE = 1e-3  # nats, on average over any batch's answer tokens


def offer_new_versions(
    task: Task,
    trained: RouteWeights,
    origins: Experts,
    passes: Passes,
    store: Store,
    write: Callable[[Tensors], str],
) -> Task:
    """`origins` says which stored version each of the `trained` experts was copied from."""
    base, (route, *further) = passes.model.base, task.routes
    experts = experts_of(route)
    shared = [
        (layer, slot, origins[layer].index(expert))
        for layer, own in enumerate(experts)
        for slot, expert in enumerate(own)
        if expert in origins[layer]
    ]
    if further or not shared:
        return task
    with Dataset(store.verified(task.held_out)) as held_out:
        examples = [base.renderer.example(conversation) for conversation in held_out]
    if len(examples) < FEWEST_WITNESSES:
        return task
    kept, moved = (load_route(store, route, base.shape, base.foundation.rank) for _ in range(2))
    for layer, slot, theirs in shared:
        copy_expert(trained[layer], theirs, moved[layer], slot)
        number, file = experts[layer][slot]
        experts[layer][slot] = number, f"revised {file}"
    if not passes.team.lead(lambda: _behave_alike(passes, examples, kept, moved)):
        return task
    passes.route.load(moved)
    score = score_of(passes.marks(examples))
    return task.model_copy(update={"routes": (write_route(moved, experts, write),), "score": score})


@torch.no_grad()
def _behave_alike(
    passes: Passes, examples: Sequence[Prompt], kept: RouteWeights, moved: RouteWeights
) -> bool:
    def predictions(weights: RouteWeights, batch: Sequence[Prompt]) -> torch.Tensor:
        passes.route.load(weights)
        return passes.predict(batch)[0].log_softmax(-1)

    # Most offers fail on the first example, so it goes alone.
    for batch in (examples[:1], *passes.batches(examples[1:])):
        before, after = predictions(kept, batch), predictions(moved, batch)
        divergence = functional.kl_div(after, before, reduction="batchmean", log_target=True)
        if divergence > _MOST_DIVERGENCE or not before.argmax(-1).equal(after.argmax(-1)):
            return False
    return True
