"""What the commands print. Text from users, files and models is shown as text, never as markup."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pydantic_core
import typer
from rich.console import Console
from rich.text import Text

from same_client.schemas import Checkpoint, Job, Preview, Progress, Score, TaskReport

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

FAILED, BAD_INPUT, UNREACHABLE, REJECTED, INTERRUPTED = 1, 2, 3, 4, 130

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_SECONDS = 30
_PIPE_WIDTH = 1000


def plain(text: str) -> str:
    """With nothing that a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def stop(message: str, code: int) -> typer.Exit:
    err.print(Text.assemble(("Error: ", "bold red"), plain(message)))
    return typer.Exit(code)


def print_json(value: object, indent: int | None = 2) -> None:
    print(pydantic_core.to_json(value, indent=indent).decode(), flush=True)


def result(value: object, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        out.print(plain(sentence))


def table(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Nothing is cut off. In a pipe a row is one line, for grep."""
    from rich import box
    from rich.table import Column, Table

    columns = (Column(header, overflow="fold") for header in headers)
    shown = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        shown.add_row(*(Text(plain(cell)) for cell in row))
    console = out if out.is_terminal else Console(width=_PIPE_WIDTH)
    out.print(plain(title), style="bold")
    console.print(shown, "", soft_wrap=False, sep="")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _left(seconds: float | None) -> str:
    return f"{duration(seconds)} left" if seconds else ""


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """One bar for each stage. With no terminal, a line as each starts and now and then after."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[details]}"),
    )
    logged = 0.0
    with progress.Progress(
        *columns, console=err, refresh_per_second=4, disable=not err.is_terminal
    ) as bars:

        def complete_last() -> None:
            for last in bars.tasks[-1:]:
                bars.update(last.id, total=1, completed=1, details=last.fields["loss"])

        def show(now: Progress) -> None:
            nonlocal logged
            stage, line = plain(now.stage), None
            if not bars.tasks or bars.tasks[-1].description != stage:
                complete_last()
                bars.add_task(stage, total=None, loss="", details="")
                line = f"{stage}..."
            own = bars.tasks[-1]
            bars.update(own.id, total=now.total or None, completed=now.done)
            loss = "" if now.loss is None else f"loss {now.loss:.3f}"
            left = own.time_remaining if now.seconds_left is None else now.seconds_left
            details = ", ".join(filter(None, [loss, _left(left)]))
            bars.update(own.id, loss=loss, details=details)
            if not line and now.total and time.monotonic() - logged > _LOG_SECONDS:
                line = f"{stage}: {now.done / now.total:.0%}, {details}".removesuffix(", ")
            if line and not err.is_terminal:
                logged = time.monotonic()
                err.print(line)

        yield show
        complete_last()


def finish(job: Job, as_json: bool, advice: str = "") -> None:
    """Prints how a job ended, and exits accordingly. `advice` is for one that did not succeed."""
    if as_json:
        print_json(job)
    if job.status != "succeeded" or not job.report:
        reason = f"The job for '{job.name}' ended as {job.status}.", job.error, advice
        raise stop(" ".join(filter(None, reason)), REJECTED if job.status == "rejected" else FAILED)
    if not as_json:
        _show_skipped(job.files_skipped)
        _show_report(job, job.report)


def _change(before: Score, after: Score) -> str:
    return f"{before.exact_match:.0%} to {after.exact_match:.0%}"


def _show_report(job: Job, report: TaskReport) -> None:
    continued = report.continued
    scored = f"{report.held_out} held-out" if report.held_out else f"the {job.examples} posted"
    out.print(
        f"{'Continued' if continued else 'Learned'} {job.name} in {duration(report.seconds)}, as "
        f"checkpoint {job.checkpoint}. Exact match on {scored} "
        f"example{'s' * ((report.held_out or job.examples) != 1)}: "
        f"{_change(report.before, report.after)}."
    )
    if continued:
        routes = f" The task now has {continued.routes} routes." * (continued.routes > 1)
        out.print(f"The new experts answer {continued.served_for}.{routes}")
        if continued.earlier_before and continued.earlier_after:
            anew = f" This job answers {continued.superseded} anew." * bool(continued.superseded)
            out.print(
                f"On {continued.earlier_rows} held out from its earlier jobs: "
                f"{_change(continued.earlier_before, continued.earlier_after)}.{anew}"
            )
    experts = f"Experts in a layer: {report.fresh_experts} new, {report.older_experts:.3g} reused"
    if report.bank_experts is not None:
        experts += f", {report.bank_experts:.3g} stored for all tasks"
    if report.routing_entropy is not None:
        experts += f". Routing entropy: {report.routing_entropy:.2f} (0: one expert, 1: all alike)"
    out.print(f"{experts}.")
    if report.older_tasks:
        rows = [
            (
                effect.task,
                _change(effect.before, effect.after),
                f"{effect.before.loss:.3f} to {effect.after.loss:.3f}",
                "took the new versions" if effect.moved else "untouched",
            )
            for effect in report.older_tasks
        ]
        table("\nOlder tasks", ("Task", "Exact match", "Loss", "Experts"), rows)


def show_tasks(jobs: Sequence[Job], checkpoints: Sequence[Checkpoint]) -> None:
    served = [
        (name, f"{c.scores[name].exact_match:.0%}")
        for c in checkpoints
        if c.active
        for name in c.tasks
    ]
    if not jobs and not served:
        out.print("No tasks yet. Teach one with `same learn PATH`.")
        return
    if served:
        table("Tasks being served", ("Task", "Held-out exact match"), served)
    rows = [(job.id, job.name, f"{job.examples:,}", job.status, _outcome(job)) for job in jobs]
    table("Jobs", ("Job", "Task", "Examples", "Status", "Result"), rows)
    history = [
        (
            c.id + " *" * c.active,
            f"{c.created.astimezone():%Y-%m-%d %H:%M}",
            c.change,
            ", ".join(c.tasks),
        )
        for c in checkpoints
    ]
    table("Checkpoints (* is served)", ("Checkpoint", "Made", "Change", "Tasks"), history)


def _outcome(job: Job) -> str:
    if now := job.progress:
        done = f" {now.done / now.total:.0%}" if now.total else ""
        return ", ".join(filter(None, [now.stage + done, _left(now.seconds_left)]))
    if report := job.report:
        return _change(report.before, report.after) + ", continued" * bool(report.continued)
    return job.error or ""


def _show_skipped(files: Sequence[str]) -> None:
    if files:
        out.print(plain(f"Not trained on: {', '.join(files[:20])}{', ...' * (len(files) > 20)}"))


def show_preview(preview: Preview) -> None:
    out.print(plain(f"Format: {preview.format} ({', '.join(preview.files_used[:20])})"))
    _show_skipped(preview.files_skipped)
    out.print(
        f"{preview.examples:,} examples ({preview.held_out} held out), {preview.pictures:,} "
        f"pictures, {preview.distinct_answers:,} distinct answers\n"
        f"{preview.steps:,} steps, in about {max(1, round(preview.estimated_seconds / 60)):,} min\n"
        "\nThe first example, with its supervised tokens in [[brackets]]:"
    )
    spans = (
        (f"[[{plain(span.text)}]]", "bold green") if span.supervised else plain(span.text)
        for span in preview.example
    )
    out.print(Text.assemble(*spans))
