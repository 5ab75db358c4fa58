"""One job, from its dataset to a committed checkpoint."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

from same_client.schemas import Effect, Progress, Score, TaskConfig, TaskReport
from same_train.chat import Conversation
from same_train.checkpoints.manifest import Route, Task, bank_experts
from same_train.checkpoints.store import Draft, Store
from same_train.continuing import Earlier
from same_train.datasets.store import write_dataset
from same_train.errors import Rejected, TrainingFailed
from same_train.gate.branches import Branches, Sample
from same_train.gate.features import fingerprint
from same_train.head_start import EXAMPLES, give_head_start
from same_train.loop import check_finite, train
from same_train.methods import DEFAULT, Method
from same_train.new_route import Start, new_route
from same_train.older_tasks import offer_new_versions
from same_train.passes import Passes, score_of
from same_train.progress import Tracker
from same_train.readout import reserve_readout, with_readout
from same_train.render import Prompt
from same_train.route_weights import RouteWeights, Tensors, experts_of, write_route
from same_train.rules.expert_activation import entropy_of, routing_weights
from same_train.rules.history import History, Inputs
from same_train.rules.steering import Steering
from same_train.schedule import Rows, Schedule, check_size
from same_train.sink import Sink
from same_train.survey import SURVEYED, new_profile, spread_over, survey

_SAMPLED = 48  # examples that SAME's statistics are taken from
_STEPS_BETWEEN_SAMPLES = 20  # in the published form, whose Cᵗ follows the training
_CORRECTION_ROUNDS = 4


@dataclass(frozen=True)
class Lesson:
    name: str
    job: str
    dataset: Sequence[Conversation]
    config: TaskConfig
    method: Method = DEFAULT
    # Whether it was posted to add to a task. If so, it must not become a task of its own.
    continues: bool = False


def learn(passes: Passes, store: Store, lesson: Lesson, notify: Callable[[Progress], None]) -> str:
    """Returns the new checkpoint's id. Starts over if the active one moves meanwhile."""
    foundation, lead = passes.model.base.foundation, passes.team.lead
    lead(lambda: store.start(foundation))
    while True:
        with store.draft(lead(lambda: store.pointer().active), foundation) as draft:
            return _Attempt(passes, store, draft, lesson, Tracker(notify)).run()


class _Attempt:
    """A lesson, learned on top of one checkpoint."""

    def __init__(
        self, passes: Passes, store: Store, draft: Draft, lesson: Lesson, notify: Tracker
    ) -> None:
        self._passes, self._store, self._draft, self._lesson = passes, store, draft, lesson
        self._base, self._notify, self._started = passes.model.base, notify, time.monotonic()
        task, size = draft.parent.task(lesson.name), len(lesson.dataset)
        if lesson.continues and task is None:
            raise TrainingFailed(f"This adds to '{lesson.name}', which is no longer being served.")
        check_size(size, continues=task is not None)
        prints = [*map(fingerprint, lesson.dataset)]
        self._earlier = Earlier(task, lesson.dataset, prints, passes, store) if task else None
        self._rows = self._earlier.rows if self._earlier else Rows([key for key, _ in prints])
        hidden = self._base.shape.hidden
        self._schedule = Schedule.of(lesson.config, size, hidden, bool(task), self._rows)
        self._history, self._steps = self._stored_history(), 0
        self._classified: dict[int, Prompt] = {}  # the examples that gave a head start
        self._sink: Sink | None = None
        torch.manual_seed(lesson.config.seed)

    def run(self) -> str:
        lesson, schedule, earlier = self._lesson, self._schedule, self._earlier
        # Corrections have no held-out rows, and are checked on themselves.
        checked = [lesson.dataset[index] for index in schedule.held_out or schedule.training]
        surveyed = spread_over(lesson.dataset[index] for index in schedule.training[:SURVEYED])
        samples = survey(self._passes, surveyed, self._notify) if lesson.method.guarded else []
        gates = self._fit_gate(samples)

        self._notify(Progress(stage="choosing experts"))
        self._passes.route.unload()
        before = earlier.score(checked) if earlier else self._score(checked)
        start, steering = self._start(samples)
        for _ in range(1 if schedule.held_out else _CORRECTION_ROUNDS):
            weights = self._train(start, steering)
            self._notify(Progress(stage="checking"))
            if (after := self._score(checked)).exact_match == 1:
                break
        check_finite(after.loss, "on the held-out examples")
        if self._classified:
            weights, after = self._read_out(weights, start.fresh, checked, before, after)
        inputs = self._inputs(schedule.training)

        route = write_route(weights, start.experts, self._write)
        held_out = [*(earlier.kept if earlier else ()), *(checked if schedule.held_out else ())]
        routes: tuple[Route, ...] = (route,)
        overall, continued = after, None
        if earlier:
            outcome = earlier.settle(weights, samples, checked, lesson.job)
            branches, used, after, overall, continued = outcome
            routes = tuple((*earlier.task.routes, route)[index] for index in used)
        else:
            branches = Branches.empty(self._base.shape.hidden)
            branches = branches.with_cells(samples, 0, lesson.job, new_only=False)
        branches = branches.with_taught(self._rows.keys[index] for index in schedule.training)
        if lesson.method.guarded and after.loss >= before.loss:
            raise Rejected(
                f"The loss on {len(checked)} {'held-out' if schedule.held_out else 'posted'} "
                f"examples did not fall: it was {before.loss:.3f} before training and "
                f"{after.loss:.3f} after."
            )
        others = self._older_tasks(start, weights, route)

        self._notify(Progress(stage="saving"))
        report = TaskReport(
            trained_on=len(schedule.training),
            held_out=len(schedule.held_out),
            steps=self._steps,
            before=before,
            after=after,
            fresh_experts=start.fresh,
            older_experts=fmean(map(len, start.experts)) - start.fresh,
            seconds=time.monotonic() - self._started,
            losses=self._notify.curve,
            routing_entropy=_routing_entropy(inputs, weights),
            bank_experts=bank_experts([*routes, *(r for t in others.values() for r in t.routes)]),
            older_tasks=[
                Effect(task=was.name, before=was.score, after=now.score, moved=now != was)
                for was in self._draft.parent.tasks
                if lesson.method.guarded and (now := others.get(was.name))
            ],
            continued=continued,
        )
        task = Task(
            name=lesson.name,
            jobs=(*(earlier.task.jobs if earlier else ()), lesson.job),
            routes=routes,
            branches=self._write_arrays(branches.store()) if samples else None,
            gates=gates,
            held_out=self._draft.add(lambda path: write_dataset(path, held_out)),
            score=overall,
            report=report,
        )
        numbers = [[number for number, _ in layer] for layer in start.experts]
        history = self._history.after(inputs, weights, numbers, lesson.method.form)
        return self._passes.team.lead(partial(self._commit, task, others, history))

    def _fit_gate(self, samples: Sequence[Sample]) -> tuple[str, ...]:
        gates = self._earlier.task.gates if self._earlier else ()
        if not samples or self._lesson.config.by_name_only or (self._earlier and not gates):
            return gates
        self._notify(Progress(stage="fitting the gate"))
        profiles = self._store.profiles(self._draft.parent.tasks)
        fit = partial(new_profile, self._passes, self._lesson.name, samples, profiles)
        profile = self._passes.team.lead(fit)
        return (*gates, self._write_arrays(profile)) if profile else gates

    def _start(self, samples: Sequence[Sample]) -> tuple[Start, Steering]:
        method, earlier = self._lesson.method, self._earlier
        self._passes.route.unload()
        inputs = self._inputs(self._schedule.training) if method.rules else {}
        if earlier and (nearest := earlier.nearest_route(samples)) is not None:
            start = Start(earlier.weights(nearest), experts_of(earlier.task.routes[nearest]))
        else:
            tasks, fresh = self._draft.parent.tasks, self._lesson.config.fresh_experts
            fresh = method.experts or fresh
            start = new_route(self._base, self._store, tasks, method, fresh, self._history, inputs)
            if method.head_start:
                self._give_head_start(start)
        steering = Steering(method, self._history, start.frozen, start.fresh)
        steering.observe(inputs)
        if method.guarded:
            self._sink = Sink(self._passes, self._example(0), start.weights, start.fresh > 0)
        else:
            self._passes.route.load(start.for_training())
        return start, steering

    def _give_head_start(self, start: Start) -> None:
        examples = {index: self._example(index) for index in self._schedule.training[:EXAMPLES]}
        self._classified = give_head_start(self._passes, examples, start.weights, start.fresh)
        if self._classified:
            reserve_readout(start.weights, start.fresh)

    def _read_out(
        self,
        weights: RouteWeights,
        fresh: int,
        checked: Sequence[Conversation],
        before: Score,
        without: Score,
    ) -> tuple[RouteWeights, Score]:
        """Keeps the readout unless it clearly does harm. Leaves the result loaded."""
        fitted = with_readout(self._passes, [*self._classified.values()], weights, fresh)
        self._passes.route.load(fitted)
        score = self._score(checked)
        # A few held-out rows make a noisy loss, and the readout mostly helps.
        allowed = 2 if score.exact_match >= without.exact_match else 1
        if score.loss < min(allowed * without.loss, before.loss):
            return fitted, score
        self._passes.route.load(weights)
        return weights, without

    def _train(self, start: Start, steering: Steering) -> RouteWeights:
        """Leaves the result loaded, as it will be served."""
        passes, schedule, before = self._passes, self._schedule, self._steps
        # With more rows than the classifier saw, the language model has more to go on than it had.
        soft = self._classified if len(schedule.training) <= EXAMPLES else {}
        steps = train(
            passes,
            schedule,
            lambda at: soft.get(at) or self._example(at),
            steering.apply,
            self._sink,
        )
        for done, total, loss in steps:
            self._steps = before + done
            self._notify(
                Progress(stage="training", done=self._steps, total=before + total, loss=loss)
            )
            if self._lesson.method.form.published and done % _STEPS_BETWEEN_SAMPLES == 0:
                size = self._lesson.config.batch_size
                first = done * size % len(schedule.training)
                steering.observe(self._inputs(schedule.training[first : first + size]))
        passes.route.load(weights := start.for_serving(passes.route.dump()))
        return weights

    def _older_tasks(self, start: Start, weights: RouteWeights, route: Route) -> dict[str, Task]:
        bank = self._lesson.method.bank
        tasks = {t.name: t for t in self._draft.parent.tasks if t.name != self._lesson.name}
        for name, task in tasks.items():
            if bank == "shared":
                tasks[name] = task.model_copy(update={"routes": (route,)})
            elif bank == "copied":
                tools = self._passes, self._store, self._write
                tasks[name] = offer_new_versions(task, weights, start.experts, *tools)
        return tasks

    def _commit(self, task: Task, others: dict[str, Task], history: History) -> str:
        in_order = {own.name: own for own in self._draft.parent.tasks} | others | {task.name: task}
        change = f"{'continued' if self._earlier else 'learned'} {task.name}"
        return self._draft.commit(change, in_order.values(), self._write(history.to_tensors()))

    def _example(self, index: int) -> Prompt:
        return self._base.renderer.example(self._lesson.dataset[index])

    def _score(self, conversations: Sequence[Conversation]) -> Score:
        return score_of(self._passes.marks([*map(self._base.renderer.example, conversations)]))

    def _inputs(self, indices: Sequence[int]) -> Inputs:
        method = self._lesson.method
        # With no rules, they serve only to report the routing entropy.
        sample = indices[: _SAMPLED if method.rules else _SAMPLED // 6]
        return self._passes.expert_inputs([*map(self._example, sample)], method.form.published)

    def _write(self, tensors: Tensors) -> str:
        return self._draft.add(partial(safetensors.torch.save_file, tensors))

    def _write_arrays(self, arrays: dict[str, Any]) -> str:
        return self._draft.add(partial(safetensors.numpy.save_file, arrays))

    def _stored_history(self) -> History:
        statistics, device = self._draft.parent.statistics, self._base.backend.device
        if statistics is None:
            return History.empty(self._base.shape, device)
        tensors = safetensors.torch.load_file(self._store.verified(statistics))
        return History.from_tensors(tensors, device)


def _routing_entropy(inputs: Inputs, weights: RouteWeights) -> float:
    return fmean(
        entropy_of(routing_weights(x, weights[layer][group].routers.to(x)))
        for (layer, group), x in inputs.items()
    )
