"""The commands that talk to a server."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer
from pydantic import Field, HttpUrl, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings

from same_client import Client, Job, TaskConfig
from same_client.client import user_message
from same_client.hosts import is_loopback
from same_client.schemas import Progress
from same_server.cli import output
from same_server.cli.naming import AsJson, DatasetPath, Name, task_name
from same_server.keys import ADMIN_KEY_FILE
from same_server.settings import DEFAULT_DATA_DIR, DatasetSettings, Settings
from same_train.errors import InvalidInput, NameTaken

Reference = Annotated[str, typer.Argument(help="A task's name or a job's id.")]


class Connection(BaseSettings):
    model_config = Settings.model_config

    url: str | None = Field(None, description="The server. Default: this machine, at SAME_PORT.")
    admin_key: str | None = Field(None, description="Default: the data directory's.")
    api_key: str | None = Field(None, description="Enough for chat.")
    data_dir: Path = Field(DEFAULT_DATA_DIR, description="Of a server on this machine.")

    def open(self, for_chat: bool = False) -> Client:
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
    """Teach the server a task, and follow the job. Ctrl-C leaves the job running."""
    from same_train.datasets.bundle import bundle

    name = task_name(path, name)
    with connection.open() as client, output.progress_bar() as show:
        # A wrong key or a taken name shows before a long upload, not after.
        taken = [task for own in client.checkpoints() if own.active for task in own.tasks]
        if name in taken and not dry_run:
            raise NameTaken(name)
        with bundle(path, DatasetSettings().dataset_limits) as file:
            size = file.stat().st_size

            def uploaded(sent: int) -> None:
                sending = Progress(stage="uploading", done=sent, total=size)
                show(sending if sent < size else Progress(stage="checking the dataset"))

            if dry_run:
                preview = client.preview(file, config, uploaded)
            else:
                job = client.learn(name, file, config, uploaded)
        if not dry_run:
            job = _follow(client, job, show)
    if not dry_run:
        output.finish(job, as_json)
    elif as_json:
        print(preview.model_dump_json(indent=2))
    else:
        output.show_preview(preview)


def retry(job: Reference, connection: Connection, as_json: AsJson = False) -> None:
    """Run a job that did not succeed again, from the upload that the server kept."""
    with connection.open() as client, output.progress_bar() as show:
        ended = _follow(client, client.retry(job), show)
    output.finish(ended, as_json)


def chat(
    connection: Connection,
    message: Annotated[str | None, typer.Argument(help="Leave out for a conversation.")] = None,
    image: Annotated[
        list[Path] | None,
        typer.Option("--image", "-i", exists=True, dir_okay=False, help="A picture to ask about."),
    ] = None,
    model: Annotated[str, typer.Option(help="same, same:base or same:TASK.")] = "same",
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    temperature: float = 0.0,
    max_tokens: int = 256,
) -> None:
    """Ask the server. The answer goes to standard output, and who gave it to standard error."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    with connection.open(for_chat=True) as client:
        for text in _typed_lines() if message is None else [message]:
            messages.append(user_message(text, image or []))
            image, answer = None, ""
            for piece in client.chat(
                messages, model, temperature=temperature, max_tokens=max_tokens
            ):
                print(output.plain(piece.text), end="", flush=True)
                answer += piece.text
            print(flush=True)
            cut_short = ", cut short by --max-tokens" if piece.finish_reason == "length" else ""
            output.err.print(output.plain(f"({piece.model}{cut_short})"), style="dim")
            messages.append({"role": "assistant", "content": answer})


def tasks(connection: Connection, as_json: AsJson = False) -> None:
    """List the jobs and the checkpoints."""
    with connection.open() as client:
        jobs, checkpoints = client.jobs(), client.checkpoints()
    if as_json:
        print(
            TypeAdapter(Any)
            .dump_json({"jobs": jobs, "checkpoints": checkpoints}, indent=2)
            .decode()
        )
        return
    if not jobs:
        output.out.print("No tasks yet. Teach one with `same learn PATH`.")
        return
    rows = [
        (
            j.name,
            j.id,
            j.status,
            j.progress.stage if j.progress else j.error or output.score_change(j),
        )
        for j in jobs
    ]
    output.table("Jobs", ("Task", "Job", "Status", "Held-out exact match, or why not"), rows)
    history = [
        (
            c.id + " *" * c.active,
            f"{c.created.astimezone():%Y-%m-%d %H:%M}",
            c.change,
            ", ".join(c.tasks),
        )
        for c in checkpoints
    ]
    output.table("Checkpoints (* is served)", ("Checkpoint", "Made", "Change", "Tasks"), history)


def rollback(
    connection: Connection,
    checkpoint: Annotated[
        str | None, typer.Argument(help="Default: the one that the active one was built on.")
    ] = None,
) -> None:
    """Serve another checkpoint."""
    with connection.open() as client:
        checkpoint = checkpoint or next((c.parent for c in client.checkpoints() if c.active), None)
        if not checkpoint:
            raise InvalidInput("The active checkpoint is the first. `same tasks` lists them all.")
        served = client.activate(checkpoint)
    output.out.print(f"Serving {served.id}, with {', '.join(served.tasks) or 'no task'}.")


def cancel(job: Reference, connection: Connection) -> None:
    """Stop a job that is queued or running."""
    with connection.open() as client:
        ended = client.cancel(job)
    output.out.print(f"Job {ended.id} ended as {ended.status}.")


def delete(task: Reference, connection: Connection) -> None:
    """Remove a task for good, from old checkpoints too."""
    with connection.open() as client:
        output.out.print(f"Deleted {client.delete(task).name}.")


def _follow(client: Client, job: Job, show: Callable[[Progress], None]) -> Job:
    state = job
    for state in client.follow(job.id):
        if state.status in ("queued", "running"):
            show(state.progress or Progress(stage="queued"))
    return state


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line
