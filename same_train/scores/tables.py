"""Runs as Markdown, padded so that it reads as well in a terminal."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from same_train.scores.comparison import HEADLINES, Spread, by_preset, final_scores, spread
from same_train.scores.results import Run

Rows = Sequence[Sequence[str]]


def run_table(run: Run) -> str:
    """The accuracy matrix, with what each task lost, and any lesson that was not learned."""
    rows = [["After learning", *(str(number) for number in range(1, len(run.tasks) + 1))]]
    for number, (task, scores) in enumerate(zip(run.tasks, run.matrix, strict=True), start=1):
        rows.append([f"{number}. {task}", *map(_figure, scores)])
    routed = [None if share is None else 100 * share for share in run.routed]
    for label, values in (("Forgetting", run.forgetting), ("Routed to it, %", routed)):
        if any(value is not None for value in values):
            rows.append([label, *map(_figure, values)])
    figures = {heading.lower(): _figure(read(run)) for heading, read in HEADLINES.items()}
    summary = ", ".join(f"{heading} {figure}" for heading, figure in figures.items() if figure)
    title = f"{run.preset}, seed {run.seed}" + (f": {summary}" if summary else "")
    return _paragraphs(title, _table(rows), _unlearned([run]))


def comparison_table(runs: Sequence[Run]) -> str:
    """Each preset's headline figures, its final score on each task, and what training cost."""
    groups = by_preset(runs)
    headlines = [["Preset", "Seeds", *HEADLINES]]
    finals = [["Final score", *runs[0].tasks]]
    for preset, seeds in groups.items():
        spreads = (spread([read(run) for run in seeds]) for read in HEADLINES.values())
        headlines.append([preset, str(len(seeds)), *map(_ranged, spreads)])
        finals.append([preset, *map(_figure, final_scores(seeds))])
    narrower = min(_table(finals), _table(list(zip(*finals, strict=True))), key=_width)
    note = "Means over seeds, with their range in brackets." if len(runs) > len(groups) else ""
    return _paragraphs(_table(headlines), note, narrower, _costs(groups), _unlearned(runs))


def _costs(groups: dict[str, list[Run]]) -> str:
    """Means over the tasks after the first, since rule 3 has nothing to leave out of that one."""
    rows = [["Training", "Seconds a step", "Memory, MiB", "Experts a layer"]]
    for preset, seeds in groups.items():
        if lessons := [lesson for run in seeds for lesson in run.lessons[1:] if lesson.steps]:
            seconds = fmean(lesson.training_seconds / lesson.steps for lesson in lessons)
            memory = fmean(own.saved_activation_bytes + own.optimizer_bytes for own in lessons)
            experts = fmean(lesson.active_experts for lesson in lessons)
            rows.append([preset, f"{seconds:.2f}", f"{memory / 2**20:.0f}", _figure(experts)])
    return _table(rows) if len(rows) > 1 else ""


def _unlearned(runs: Iterable[Run]) -> str:
    return "\n".join(
        f"- {run.preset}, seed {run.seed}, {lesson.task}: {lesson.status}. "
        f"{' '.join((lesson.error or '').split())}".rstrip()
        for run in runs
        for lesson in run.lessons
        if lesson.status != "succeeded"
    )


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:z.1f}"


def _ranged(values: Spread | None) -> str:
    if values is None:
        return ""
    mean, least, most = map(_figure, values)
    return mean if least == most else f"{mean} ({least} to {most})"


def _table(rows: Rows) -> str:
    first, *others = [max(4, *map(len, column)) for column in zip(*rows, strict=True)]
    heading, *body = [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows]
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))


def _width(table: str) -> int:
    return table.index("\n")


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
