"""Runs as PNG files. A plot is drawn only if there is data for it."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from matplotlib.figure import Figure

from same_train.scores.comparison import HEADLINES, by_preset, final_scores, spread
from same_train.scores.drawing import (
    colour,
    curve,
    known,
    legend,
    numbers,
    over_tasks,
    panels,
    save,
    score_grid,
)
from same_train.scores.results import Drift, Run, mean_of_all

Groups = dict[str, list[Run]]
Measure = Callable[[Drift], float | None]

_DIVERGENCE = "KL from its routing when just learned"
_ENTROPY = "Routing entropy (1: all experts alike)"
_CASE_ONLY = "Wrong answers that differ only in letter case, %"
_MEBIBYTE = 2**20


def plot_run(run: Run, folder: Path) -> list[Path]:
    """Returns the files written."""
    figures = {
        "matrix": _matrix(run),
        "scores": _scores_over_time(run),
        "router_drift": _router_drift(run),
        "rerouting": _rerouting(run),
        "format_drift": _format_drift(run),
        "bank": _bank(run),
        "cost": _cost(run),
    }
    return save(figures, folder)


def plot_comparison(runs: Sequence[Run], folder: Path) -> list[Path]:
    """Returns the files written."""
    groups = by_preset(runs)
    figures = {
        "presets": _presets(groups),
        "final_scores": _final_scores(groups, runs[0].tasks),
        "drift": _drift_together(groups, runs[0].tasks),
    }
    return save(figures, folder)


def _title(subject: str, run: Run) -> str:
    return f"{subject} ({run.preset}, seed {run.seed})"


def _case_only_percent(drift: Drift) -> float | None:
    return None if drift.case_only is None else 100 * drift.case_only


def _matrix(run: Run) -> Figure | None:
    scored = {task: row for task, row in zip(run.tasks, run.matrix, strict=True) if known(row)}
    if not scored:
        return None
    figure, [axes] = panels(_title("Score on each task", run), height=1.4 + 0.32 * len(scored))
    score_grid(axes, list(scored.values()), list(scored), run.tasks)
    axes.set_ylabel("After learning", fontsize=8)
    return figure


def _scores_over_time(run: Run) -> Figure | None:
    if not any(map(known, run.matrix[:-1])):
        return None
    figure, [axes] = panels(_title("Each task over time", run))
    for index, task in enumerate(run.tasks):
        curve(axes, [row[index] for row in run.matrix], index, task)
    over_tasks(axes, run.tasks, "Score", top=100)
    legend(figure)
    return figure


def _router_drift(run: Run) -> Figure | None:
    # With one expert there is no routing to move.
    if not any(len(drift.routing) > 1 for drift in run.drift):
        return None
    figure, [shares, divergence, entropy] = panels(
        _title(f"Router drift on {run.tasks[0]}", run), 3
    )
    weights = numbers(list(zip_longest(*(drift.routing for drift in run.drift), fillvalue=0)))
    for expert, (share, below) in enumerate(zip(weights, weights.cumsum(0) - weights, strict=True)):
        shares.bar(range(len(share)), share, bottom=below, color=colour(expert))
    over_tasks(shares, run.tasks, "Mean routing weight, a colour an expert", top=1)
    curve(divergence, [drift.divergence for drift in run.drift])
    over_tasks(divergence, run.tasks, _DIVERGENCE)
    curve(entropy, [drift.entropy for drift in run.drift])
    over_tasks(entropy, run.tasks, _ENTROPY, top=1)
    return figure


def _rerouting(run: Run) -> Figure | None:
    rerouted = [drift.rerouted_score for drift in run.drift]
    if not known(rerouted):
        return None
    figure, [axes] = panels(_title("Re-routing", run))
    curve(axes, [drift.score for drift in run.drift], 0, "As it stands")
    curve(axes, rerouted, 1, "Routers retrained")
    over_tasks(axes, run.tasks, f"Score on {run.tasks[0]}", top=100)
    legend(figure)
    return figure


def _format_drift(run: Run) -> Figure | None:
    shares = list(map(_case_only_percent, run.drift))
    if not known(shares):
        return None
    figure, [axes] = panels(_title("Format drift", run))
    curve(axes, shares)
    over_tasks(axes, run.tasks, _CASE_ONLY, top=100)
    return figure


def _bank(run: Run) -> Figure | None:
    reports = [lesson.report for lesson in run.lessons]
    stored = [report.bank_experts if report else None for report in reports]
    if not known(stored):
        return None
    figure, [axes] = panels(_title("Growth of the bank", run))
    fresh = numbers([report.fresh_experts if report else None for report in reports])
    older = numbers([report.older_experts if report else None for report in reports])
    axes.bar(range(len(fresh)), fresh, color=colour(1), label="Fresh, for this task")
    axes.bar(range(len(older)), older, bottom=fresh, color="0.75", label="Older, that it uses")
    curve(axes, stored, 0, "Stored, for all tasks")
    over_tasks(axes, [lesson.task for lesson in run.lessons], "Experts in a mean layer")
    legend(figure)
    return figure


def _cost(run: Run) -> Figure | None:
    lessons = run.lessons
    if not any(lesson.training_seconds for lesson in lessons):
        return None
    figure, [time, memory, experts] = panels(_title("The cost of training", run), 3)
    places = range(len(lessons))
    time.bar(places, [lesson.training_seconds for lesson in lessons])
    activations = [lesson.saved_activation_bytes / _MEBIBYTE for lesson in lessons]
    optimizer = [lesson.optimizer_bytes / _MEBIBYTE for lesson in lessons]
    memory.bar(places, activations, color=colour(2), label="Saved activations")
    memory.bar(places, optimizer, bottom=activations, color=colour(1), label="Optimizer")
    experts.bar(places, [lesson.active_experts for lesson in lessons])
    titles = "Seconds", "Memory, MiB", "Active experts in a mean layer"
    for axes, title in zip((time, memory, experts), titles, strict=True):
        over_tasks(axes, [lesson.task for lesson in lessons], title)
        axes.set_xlabel("")
    legend(figure)
    return figure


def _presets(groups: Groups) -> Figure:
    headings = "Just after learning", "Final average", "Forgetting"
    title = "Presets: the mean over seeds, and its range"
    figure, every = panels(title, len(headings), height=1.2 + 0.3 * len(groups))
    for axes, heading in zip(every, headings, strict=True):
        for index, seeds in enumerate(groups.values()):
            if found := spread([HEADLINES[heading](run) for run in seeds]):
                axes.barh(index, found.mean, 0.7, color=colour(index))
                axes.hlines(index, found.least, found.most, color="black")
                axes.text(
                    max(found.most, 0) + 1.5, index, f"{found.mean:z.1f}", va="center", size=8
                )
        axes.set_title(heading, fontsize=9)
        axes.set_xlim(min(axes.dataLim.x0, 0), 100)
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.set_yticks([])
    every[0].set_yticks(range(len(groups)), groups)
    return figure


def _final_scores(groups: Groups, tasks: Sequence[str]) -> Figure:
    figure, [axes] = panels("Final score on each task", height=1.4 + 0.32 * len(groups))
    score_grid(axes, list(map(final_scores, groups.values())), list(groups), tasks)
    return figure


def _drift_together(groups: Groups, tasks: Sequence[str]) -> Figure | None:
    measures: dict[str, tuple[Measure, float | None]] = {
        _DIVERGENCE: (lambda drift: drift.divergence, None),
        _ENTROPY: (lambda drift: drift.entropy, 1),
        "Score": (lambda drift: drift.score, 100),
        "Score with routers retrained": (lambda drift: drift.rerouted_score, 100),
    }
    curves = {
        title: [_mean_curve(seeds, measure) for seeds in groups.values()]
        for title, (measure, _) in measures.items()
    }
    titles = [title for title in curves if any(map(known, curves[title]))]
    if not titles:
        return None
    figure, every = panels(f"Drift on {tasks[0]}, as a mean over seeds", len(titles))
    for axes, title in zip(every, titles, strict=True):
        for index, (preset, values) in enumerate(zip(groups, curves[title], strict=True)):
            if known(values):
                curve(axes, values, index, preset)
        over_tasks(axes, tasks, title, top=measures[title][1])
    legend(figure)
    return figure


def _mean_curve(seeds: Sequence[Run], measure: Measure) -> list[float | None]:
    """Over the seeds that have the measure, since the costly ones may be taken for only one."""
    curves = filter(known, (list(map(measure, run.drift)) for run in seeds))
    return [mean_of_all(stage) for stage in zip_longest(*curves)]
