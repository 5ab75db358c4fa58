"""The commands that talk to a server."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer
from pydantic import Field, HttpUrl, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings

from same_client import Job, TaskConfig, Unreachable
from same_client.hosts import is_loopback
from same_client.schemas import Progress
from same_server.cli import output
from same_server.cli.naming import AsJson, DatasetPath, Name, check_meant, task_name
from same_server.settings import DEFAULT_DATA_DIR, DatasetSettings, Settings
from same_train.errors import InvalidInput

if TYPE_CHECKING:
    from same_client import Client

Reference = Annotated[str, typer.Argument(help="A task's name or a job's id.")]


class Connection(BaseSettings):
    model_config = Settings.model_config

    url: str | None = Field(None, description="The server. Default: this machine, at SAME_PORT.")
    admin_key: str | None = Field(None, description="Default: the data directory's.")
    api_key: str | None = Field(None, description="Enough for chat.")
    data_dir: Path = Field(DEFAULT_DATA_DIR, description="Of a server on this machine.")

    def open(self, for_chat: bool = False) -> "Client":
        # Imported late, so that `--help` is quick, and without httpx's own optional command line.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        from same_client import Client
        from same_server.keys import ADMIN_KEY_FILE

        url = self.url or f"http://127.0.0.1:{os.environ.get('SAME_PORT') or 8000}"
        try:
            TypeAdapter(HttpUrl).validate_python(url)
        except ValidationError:
            raise InvalidInput(f"--url must look like http://HOST:PORT, not {url}.") from None
        local = is_loopback(urlsplit(url).hostname or "")
        key = (for_chat and self.api_key) or self.admin_key
        # This machine's key is never sent to another.
        if local and not key and (self.data_dir / ADMIN_KEY_FILE).exists():
            key = (self.data_dir / ADMIN_KEY_FILE).read_text().strip()
        return Client(url, key or self.api_key)


def learn(
    path: DatasetPath,
    config: TaskConfig,
    connection: Connection,
    name: Name = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what is understood.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Teach the server a task, or more of one, and follow the job.

    With the --name of a task that is being served, it continues that task. Ctrl-C leaves the job
    running.
    """
    from same_train.datasets.bundle import bundle

    given, name = name, task_name(path, name)
    with connection.open() as client, output.progress_bar() as show:
        # This also shows a wrong key before a long upload, not after.
        taken = any(own.active and name in own.tasks for own in client.checkpoints())
        check_meant(name, given, taken and not dry_run)
        if taken:
            output.err.print(f"This continues the task '{name}'.")
        show(Progress(stage="packing the dataset"))
        with bundle(path, DatasetSettings().dataset_limits) as file:
            size = file.stat().st_size

            def uploaded(sent: int) -> None:
                sending = Progress(stage="uploading", done=sent, total=size)
                show(sending if sent < size else Progress(stage="checking the dataset"))

            if dry_run:
                preview = client.preview(file, config, uploaded, name)
            else:
                job = client.learn(name, file, config, uploaded)
        if not dry_run:
            job = _followed(client, job, show)
    if not dry_run:
        _finish(job, as_json)
    elif as_json:
        output.print_json(preview)
    else:
        output.show_preview(preview)


def follow(job: Reference, connection: Connection, as_json: AsJson = False) -> None:
    """Follow a job to its end, and show its report."""
    with connection.open() as client, output.progress_bar() as show:
        ended = _followed(client, client.job(job), show)
    _finish(ended, as_json)


def retry(job: Reference, connection: Connection, as_json: AsJson = False) -> None:
    """Run a job that did not succeed again, with no new upload."""
    with connection.open() as client, output.progress_bar() as show:
        ended = _followed(client, client.retry(job), show)
    _finish(ended, as_json)


def chat(
    connection: Connection,
    message: Annotated[str | None, typer.Argument(help="Leave out for a conversation.")] = None,
    image: Annotated[
        list[Path] | None,
        typer.Option("--image", "-i", exists=True, dir_okay=False, help="A picture to ask about."),
    ] = None,
    model: Annotated[str, typer.Option(help="same, same:base or same:TASK.")] = "same",
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    temperature: Annotated[float, typer.Option(help="0 gives the likeliest answer.")] = 0.0,
    max_tokens: Annotated[int, typer.Option(help="The longest answer.")] = 256,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON an answer.")
    ] = False,
) -> None:
    """Ask the server. The answer goes to standard output, and who gave it to standard error."""
    from same_client.messages import user_message

    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    with connection.open(for_chat=True) as client:
        for text in _typed_lines() if message is None else [message]:
            messages.append(user_message(text, image or []))
            image, answer = None, ""
            for piece in client.chat(
                messages, model, temperature=temperature, max_tokens=max_tokens
            ):
                answer += piece.text
                if not as_json:
                    print(output.plain(piece.text), end="", flush=True)
            if as_json:
                output.print_json(replace(piece, text=answer), indent=None)
            else:
                print(flush=True)
                cut_short = ", cut short by --max-tokens" if piece.finish_reason == "length" else ""
                output.err.print(output.plain(f"({piece.model}{cut_short})"), style="dim")
            messages.append({"role": "assistant", "content": answer})


def tasks(connection: Connection, as_json: AsJson = False) -> None:
    """List the tasks, the jobs and the checkpoints."""
    with connection.open() as client:
        jobs, checkpoints = client.jobs(), client.checkpoints()
    if as_json:
        output.print_json({"jobs": jobs, "checkpoints": checkpoints})
    else:
        output.show_tasks(jobs, checkpoints)


def rollback(
    connection: Connection,
    checkpoint: Annotated[
        str | None, typer.Argument(help="Default: the one that the active one was built on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve another checkpoint."""
    with connection.open() as client:
        checkpoint = checkpoint or next((c.parent for c in client.checkpoints() if c.active), None)
        if not checkpoint:
            raise InvalidInput("The active checkpoint is the first. `same tasks` lists them all.")
        served = client.activate(checkpoint)
    sentence = f"Serving {served.id}, with {', '.join(served.tasks) or 'no task'}."
    output.result(served, sentence, as_json)


def cancel(job: Reference, connection: Connection, as_json: AsJson = False) -> None:
    """Stop a job that is queued or running."""
    with connection.open() as client:
        ended = client.cancel(job)
    output.result(ended, f"Job {ended.id} ended as {ended.status}.", as_json)


def delete(task: Reference, connection: Connection, as_json: AsJson = False) -> None:
    """Remove a task for good, from old checkpoints too."""
    with connection.open() as client:
        deleted = client.delete(task)
    output.result(deleted, f"Deleted {deleted.name}.", as_json)


def _followed(client: "Client", job: Job, show: Callable[[Progress], None]) -> Job:
    state = job
    try:
        for state in client.follow(job.id):
            if state.status in ("queued", "running"):
                show(state.progress or Progress(stage="queued"))
    except (KeyboardInterrupt, Unreachable) as error:
        error.add_note(
            f"The job is not cancelled: `same follow {job.id}` follows it again, and "
            f"`same cancel {job.id}` stops it."
        )
        raise
    return state


def _finish(job: Job, as_json: bool) -> None:
    # The same data and settings would be rejected again.
    advice = "" if job.status == "rejected" else f"`same retry {job.id}` runs it again."
    output.finish(job, as_json, advice)


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line
