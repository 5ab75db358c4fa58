"""One task, from its dataset to a committed checkpoint."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import safetensors.numpy
import safetensors.torch
import torch

from same_client.schemas import Progress, TaskConfig, TaskReport
from same_train.chat import pictures_in
from same_train.checkpoints.manifest import Manifest, Route, Task
from same_train.checkpoints.store import Draft, Store
from same_train.datasets.store import Dataset, write_dataset
from same_train.errors import Rejected
from same_train.frozen import FrozenModel
from same_train.gate.features import Query, pool_picture
from same_train.gate.fitting import find_rival, fit_profile
from same_train.loop import check_finite, train
from same_train.new_route import new_route
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.route_weights import name_tensors
from same_train.rules.history import History
from same_train.schedule import Schedule

_SURVEYED = 256  # examples that the gate is fitted to
_SAMPLED = 48  # examples that SAME's statistics are taken from


@dataclass(frozen=True)
class Lesson:
    name: str
    job: str
    dataset: Dataset
    config: TaskConfig


class Learner:
    """Learns one lesson, in a model that has no experts attached yet."""

    def __init__(
        self, model: FrozenModel, store: Store, lesson: Lesson, notify: Callable[[Progress], None]
    ) -> None:
        self._base, self._store, self._lesson, self._notify = model.base, store, lesson, notify
        self._schedule = Schedule.of(lesson.config, len(lesson.dataset), model.base.shape.hidden)
        self._passes = Passes(model, lesson.config.batch_size)
        self._started = time.monotonic()

    def learn(self) -> str:
        """Returns the new checkpoint's id. Starts over if the active one moves meanwhile."""
        self._store.start(self._base.foundation)
        self._encode_pictures()
        while True:
            with self._store.draft(self._lesson.name, self._base.foundation) as draft:
                return self._learn_on(draft)

    def _learn_on(self, draft: Draft) -> str:
        lesson, passes, schedule, parent = self._lesson, self._passes, self._schedule, draft.parent
        torch.manual_seed(lesson.config.seed)
        passes.route.unload()
        gate = None if lesson.config.by_name_only else self._fit_gate(draft)

        self._notify(Progress(stage="choosing experts"))
        held_out = [self._example(index) for index in schedule.held_out]
        sample = [self._example(index) for index in schedule.training[:_SAMPLED]]
        before, inputs = passes.score(held_out), passes.expert_inputs(sample)
        history, fresh = self._history(parent), lesson.config.fresh_experts
        weights, numbers = new_route(self._base, self._store, parent.tasks, history, inputs, fresh)
        passes.route.load(weights)

        rules = partial(history.apply_rules, passes.route, history.covariances_with(inputs))
        for step, loss in enumerate(train(passes, schedule, self._example, rules), 1):
            self._notify(Progress(stage="training", done=step, total=schedule.steps, loss=loss))

        self._notify(Progress(stage="checking"))
        after = passes.score(held_out)
        if check_finite(after.loss, "on the held-out examples") >= before.loss:
            raise Rejected(
                f"The loss on {len(held_out)} held-out examples did not fall: it was "
                f"{before.loss:.3f} before training and {after.loss:.3f} after."
            )
        weights = passes.route.dump()
        history = history.after(passes.expert_inputs(sample), weights, numbers)

        self._notify(Progress(stage="saving"))
        experts = draft.add(partial(safetensors.torch.save_file, name_tensors(weights, numbers)))
        kept = (lesson.dataset[index] for index in schedule.held_out)
        task = Task(
            name=lesson.name,
            jobs=(lesson.job,),
            routes=(
                Route(files=(experts,), layers=tuple(tuple((n, 0) for n in o) for o in numbers)),
            ),
            score=after,
            gates=(gate,) if gate else (),
            held_out=draft.add(lambda path: write_dataset(path, kept)),
            report=TaskReport(
                trained_on=len(schedule.training),
                held_out=len(held_out),
                steps=schedule.steps,
                before=before,
                after=after,
                fresh_experts=fresh,
                older_experts=sum(map(len, numbers)) / len(numbers) - fresh,
                seconds=time.monotonic() - self._started,
            ),
        )
        statistics = draft.add(partial(safetensors.torch.save_file, history.to_tensors()))
        return draft.commit(task, statistics)

    def _example(self, index: int) -> Prompt:
        return self._base.renderer.example(self._lesson.dataset[index])

    def _encode_pictures(self) -> None:
        """Those that are needed before training starts. It is done apart to show its progress."""
        indices = [*self._schedule.held_out, *self._schedule.training[:_SURVEYED]]
        for done, index in enumerate(indices, 1):
            for picture in pictures_in(self._lesson.dataset[index]):
                self._passes.features(picture)
                self._notify(Progress(stage="reading pictures", done=done, total=len(indices)))

    def _fit_gate(self, draft: Draft) -> str:
        self._notify(Progress(stage="fitting the gate"))
        conversations = (self._lesson.dataset[i] for i in self._schedule.training[:_SURVEYED])
        queries = [
            Query.of(conversation[:index])
            for conversation in conversations
            for index, message in enumerate(conversation)
            if message.role == "assistant" and message.supervised
        ]
        profile = fit_profile(
            queries[:: 1 + len(queries) // (2 * _SURVEYED)],
            self._passes.model.read_texts,
            lambda picture: pool_picture(self._passes.features(picture)),
        )
        if rival := find_rival(profile, self._store.profiles(draft.parent.tasks)):
            name = self._lesson.name
            raise Rejected(
                f"The gate cannot tell the requests of '{name}' from those of '{rival}'. Delete "
                f"'{rival}', or set by_name_only in the config and ask for the model same:{name}."
            )
        return draft.add(partial(safetensors.numpy.save_file, profile))

    def _history(self, parent: Manifest) -> History:
        device = self._base.backend.device
        if parent.statistics is None:
            return History.empty(self._base.shape, device)
        tensors = safetensors.torch.load_file(self._store.verified(parent.statistics))
        return History.from_tensors(tensors, device)
