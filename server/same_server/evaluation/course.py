"""One method's run through a benchmark: learn a task, score, and on to the next."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from same_client.schemas import TaskConfig
from same_server.evaluation.costs import CostMeter
from same_server.evaluation.drift import rerouted_score, router_drift
from same_server.evaluation.examiner import Examiner, Paper
from same_server.evaluation.lessons import next_lesson
from same_server.evaluation.workbench import Workbench
from same_train.checkpoints.manifest import Manifest
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from same_train.errors import Conflict, InvalidInput, Rejected
from same_train.learning import learn
from same_train.methods import PRESETS
from same_train.route_weights import load_route
from same_train.scores.benchmark import BenchmarkTask
from same_train.scores.results import LessonResult, Run, case_only_share

RUN_FILE = "run.json"


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[BenchmarkTask]
    preset: str
    config: TaskConfig
    # ends: each task just after it is learned, and after the last.
    matrix: Literal["full", "ends"] = "full"
    rerouting: bool = False


class Course:
    """Its record is saved after each task, and a later Course in `folder` goes on from there."""

    def __init__(self, bench: Workbench, plan: Plan, folder: Path) -> None:
        self._bench, self._plan, self._method = bench, plan, PRESETS[plan.preset]
        self._folder, self._store = folder, Store(folder / "data", keep=4 * len(plan.tasks))
        settings = {"config": plan.config.model_dump(exclude_defaults=True, exclude={"seed"})}
        self._run = _blank_run(bench, plan.tasks, plan.preset, plan.config.seed, settings)
        if (folder / RUN_FILE).exists():
            saved = Run.load(folder / RUN_FILE)
            if not (
                (saved.settings, saved.tasks) == (self._run.settings, self._run.tasks)
                and self._scored_alike(saved)
            ):
                raise Conflict(f"{folder} holds a run with other settings. Choose another --out.")
            self._run = saved

    def take(self) -> Run:
        run, tasks, joint = self._run, self._plan.tasks, self._method.data == "joint"
        first = len(tasks) - 1 if joint else 0
        with ExitStack() as stack:
            examiner = stack.enter_context(self._bench.examiner(self._store))
            scratch, datasets = stack.enter_context(self._store.scratch()), []
            for task in tasks if run.final_average is None else ():
                task.import_training(scratch / task.name)
                datasets.append(stack.enter_context(Dataset(scratch / task.name)))
            for stage in range(first + len(run.lessons), len(tasks)):
                run.lessons.append(self._learn(datasets[: stage + 1]))
                self._score(examiner, stage, datasets[0])
                run.save(self._folder / RUN_FILE)
        return run

    def _scored_alike(self, saved: Run) -> bool:
        """Whether it has all the scores so far that this plan asks for."""
        rows = list(enumerate(saved.matrix))[: len(saved.lessons)]
        full = self._method.data == "joint" or all(None not in row[: at + 1] for at, row in rows)
        rerouted = all(drift.rerouted_score is not None for drift in saved.drift[1:])
        return (full or self._plan.matrix == "ends") and (rerouted or not self._plan.rerouting)

    def _learn(self, datasets: Sequence[Dataset]) -> LessonResult:
        base, passes, config = self._bench.base, self._bench.passes, self._plan.config
        name, own = self._plan.tasks[len(datasets) - 1].name, datasets[-1]
        # A run that was cut off while scoring has learned this task already, but not recorded it.
        if (latest := self._manifest()).task(name) and latest.parent:
            self._store.activate(latest.parent)
        result = LessonResult(task=name, status="succeeded")
        batch = [base.renderer.example(own[at % len(own)]) for at in range(config.batch_size)]
        lesson = next_lesson(name, datasets, config, self._method, base.shape.hidden)
        try:
            learn(passes, self._store, lesson, CostMeter(passes, batch, result, self._bench.notify))
            result.report = self._manifest().tasks[-1].report
        except Rejected as error:
            result.status, result.error = "rejected", str(error)
        return result

    def _score(self, examiner: Examiner, stage: int, first_dataset: Dataset) -> None:
        run, plan, bank = self._run, self._plan, self._method.bank
        drifts = bank == "shared" and self._method.experts != 1 and self._method.data != "joint"
        columns = set(range(stage + 1))
        if plan.matrix == "ends" and stage + 1 < len(plan.tasks):
            columns = {stage, 0} if drifts and plan.rerouting else {stage}
        papers = {}
        for column in sorted(columns):
            # With a shared bank every name is the same route, so the name gives nothing away.
            name = plan.tasks[stage if bank == "shared" else column].name
            model = "same" if self._method.guarded else f"same:{name}"
            papers[column] = examiner.examine(plan.tasks[column], model)
            run.matrix[stage][column] = papers[column].score
        if self._method.guarded and stage + 1 == len(plan.tasks):
            run.routed = [_routed(papers[at], task) for at, task in enumerate(plan.tasks)]
        if drifts:
            self._diagnose(stage, first_dataset, list(papers.values()))

    def _diagnose(self, stage: int, dataset: Dataset, papers: Sequence[Paper]) -> None:
        bench, store, plan = self._bench, self._store, self._plan
        first = [m.tasks[0] for m in store.history().values() if len(m.tasks) == 1][-1]
        latest = self._manifest().tasks[0]
        then, now = (
            load_route(store, task.routes[0], bench.base.shape, bench.base.foundation.rank)
            for task in (first, latest)
        )
        drift = router_drift(bench.passes, dataset, then, now)
        drift.score = self._run.matrix[stage][0]
        answers = [answer.text for paper in papers for answer in paper.answers]
        drift.case_only = case_only_share(answers, [r for p in papers for r in p.references])
        if plan.rerouting and stage:
            arguments = latest, plan.tasks[0], dataset, plan.config
            drift.rerouted_score = rerouted_score(bench, store, *arguments)
        self._run.drift.append(drift)

    def _manifest(self) -> Manifest:
        return self._store.manifest(self._store.pointer().active or "")


def score_as_served(bench: Workbench, tasks: Sequence[BenchmarkTask], store: Store) -> Run:
    """Learns nothing. The last row is the active checkpoint's, and the others its ancestors'."""
    run, history = _blank_run(bench, tasks, "served", 0, {}), store.history()
    if not (active := store.pointer().active):
        raise InvalidInput("This data directory has no checkpoint.")
    rows, ancestor = {len(tasks) - 1: active}, active
    while manifest := history.get(ancestor):
        for stage, task in enumerate(tasks):
            if manifest.change == f"learned {task.name}":
                rows.setdefault(stage, ancestor)
        ancestor = manifest.parent or ""
    with bench.examiner(store) as examiner:
        for stage, checkpoint in sorted(rows.items()):
            papers = [examiner.examine(task, f"same@{checkpoint}") for task in tasks[: stage + 1]]
            run.matrix[stage][: stage + 1] = [paper.score for paper in papers]
    run.routed = [_routed(paper, task) for paper, task in zip(papers, tasks, strict=True)]
    return run


def _blank_run(
    bench: Workbench, tasks: Sequence[BenchmarkTask], preset: str, seed: int, more: dict[str, Any]
) -> Run:
    return Run(
        preset=preset,
        seed=seed,
        settings=bench.base.foundation.model_dump() | more,
        tasks=[task.name for task in tasks],
        metrics=[task.metric for task in tasks],
        matrix=[[None] * len(tasks) for _ in tasks],
    )


def _routed(paper: Paper, task: BenchmarkTask) -> float:
    return sum(answer.task == task.name for answer in paper.answers) / len(paper.answers)
