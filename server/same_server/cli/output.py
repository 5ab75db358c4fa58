"""What the commands print. Text from users, files and models is shown as text, never as markup."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from same_client.schemas import Job, Preview, Progress

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

FAILED, BAD_INPUT, UNREACHABLE, REJECTED = 1, 2, 3, 4

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """With nothing that a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def stop(message: str, code: int) -> typer.Exit:
    err.print(Text.assemble(("Error: ", "bold red"), plain(message)))
    return typer.Exit(code)


def table(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    shown = Table(*headers, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        shown.add_row(*(Text(plain(cell)) for cell in row))
    out.print(shown, soft_wrap=False)


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """One line for each stage. Where there is no terminal, each is printed as it starts."""
    columns = (
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[loss]}"),
    )
    with progress.Progress(
        *columns, console=err, refresh_per_second=4, disable=not err.is_terminal
    ) as bars:

        def show(now: Progress) -> None:
            stage, last = plain(now.stage), bars.tasks[-1] if bars.tasks else None
            if last is None or last.description != stage:
                if last:
                    bars.update(last.id, total=1, completed=1)
                if not err.is_terminal:
                    err.print(f"{stage}...")
                bars.add_task(stage, total=now.total or None, loss="")
            loss = "" if now.loss is None else f"loss {now.loss:.3f}"
            bars.update(bars.tasks[-1].id, completed=now.done, loss=loss)

        yield show
        if bars.tasks:
            bars.update(bars.tasks[-1].id, total=1, completed=1)


def score_change(job: Job) -> str:
    report = job.report
    return f"{report.before.exact_match:.0%} to {report.after.exact_match:.0%}" if report else ""


def finish(job: Job, as_json: bool) -> None:
    """Prints how a job ended, and exits accordingly."""
    if as_json:
        print(job.model_dump_json(indent=2))
    if job.status != "succeeded" or not job.report:
        reason = f"The job for '{job.name}' ended as {job.status}. {job.error or ''}"
        raise stop(reason, REJECTED if job.status == "rejected" else FAILED)
    if not as_json:
        _show_skipped(job.files_skipped)
        out.print(
            f"Learned {job.name} in {job.report.seconds:.0f} s, as checkpoint {job.checkpoint}. "
            f"Exact match on {job.report.held_out} held-out examples: {score_change(job)}."
        )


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
