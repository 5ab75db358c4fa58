"""The paper's diagnostics: how the first task's routing moves, and what re-routing restores."""

from collections.abc import Sequence
from functools import partial

import torch
from safetensors.torch import save_file
from torch import Tensor

from same_client.schemas import TaskConfig
from same_server.evaluation.workbench import Workbench
from same_train.chat import Conversation
from same_train.checkpoints.manifest import Task
from same_train.checkpoints.store import Store
from same_train.experts import AttachedRoute
from same_train.loop import train
from same_train.passes import Passes
from same_train.route_weights import RouteWeights, experts_of, load_route, write_route
from same_train.rules.expert_activation import entropy_of, routing_weights
from same_train.schedule import Schedule
from same_train.scores.benchmark import BenchmarkTask
from same_train.scores.results import Drift

_WITNESSES = 16
_REROUTING_SHARE = 0.25  # of the steps that the task first had


def router_drift(
    passes: Passes, dataset: Sequence[Conversation], then: RouteWeights, now: RouteWeights
) -> Drift:
    """Over the answer positions of the task's first examples, and all routers."""
    render = passes.model.base.renderer.example
    examples = [render(dataset[index]) for index in range(min(_WITNESSES, len(dataset)))]

    def routing(weights: RouteWeights) -> Tensor:
        passes.route.load(weights)
        every = [
            routing_weights(x, weights[layer][group].routers.to(x)).flatten(0, 1)
            for (layer, group), x in passes.expert_inputs(examples).items()
        ]
        return torch.cat(every).clamp(min=1e-12)

    first, latest = routing(then), routing(now)
    return Drift(
        routing=latest.mean(0).tolist(),
        entropy=entropy_of(latest),
        divergence=(first * (first / latest).log()).sum(-1).mean().item(),
    )


def rerouted_score(
    bench: Workbench,
    store: Store,
    stored: Task,
    task: BenchmarkTask,
    dataset: Sequence[Conversation],
    config: TaskConfig,
) -> float:
    """After retraining only the routers on the task. The result is served from a scratch store."""
    passes, base, (route,) = bench.passes, bench.base, stored.routes
    plan = partial(Schedule.of, examples=len(dataset), hidden=base.shape.hidden)
    steps = max(1, round(_REROUTING_SHARE * plan(config).steps))
    passes.route.load(load_route(store, route, base.shape, base.foundation.rank))
    schedule = plan(config.model_copy(update={"steps": steps}))
    for _ in train(passes, schedule, lambda at: base.renderer.example(dataset[at]), _routers_only):
        pass
    with store.scratch() as folder:
        (trial := Store(folder / "trial")).start(base.foundation)
        with trial.draft(trial.pointer().active, base.foundation) as draft:
            route = write_route(
                passes.route.dump(),
                experts_of(route),
                lambda tensors: draft.add(partial(save_file, tensors)),
            )
            bare = {"routes": (route,), "gates": (), "branches": None, "held_out": route.files[0]}
            draft.commit("re-routed", [stored.model_copy(update=bare)], None)
        with bench.examiner(trial) as examiner:
            return examiner.examine(task, f"same:{stored.name}").score


def _routers_only(route: AttachedRoute) -> None:
    for *_, projections in route.groups():
        for projection in projections:
            assert projection.shrink.grad is not None
            projection.shrink.grad[projection.a] = 0
            projection.expand.grad = None
