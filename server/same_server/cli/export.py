"""`same export`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import Field
from pydantic_settings import BaseSettings

from same_client.schemas import Progress
from same_server.cli import output
from same_server.cli.naming import AsJson
from same_server.settings import DEFAULT_DATA_DIR, Settings


class Source(BaseSettings):
    model_config = Settings.model_config

    data_dir: Path = Field(DEFAULT_DATA_DIR, description="Where the task is kept.")


def export(
    task: Annotated[str, typer.Argument(help="The task's name.")],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    source: Source,
    checkpoint: Annotated[str | None, typer.Option(help="Default: the active one.")] = None,
    route: Annotated[
        int | None, typer.Option(help="Which, if the task has several. 1 is the oldest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a task as files that run under transformers and peft."""
    from same_train.export.selection import check_empty, select

    check_empty(folder)
    selected = select(source.data_dir, task, checkpoint, route)
    with output.progress_bar() as show:
        show(Progress(stage="exporting"))
        # Imported late, so that a refusal need not wait for torch.
        from same_train.export.writing import write_export

        write_export(selected, folder)
    output.result(
        selected.description | {"folder": folder},
        f"Exported {task} of checkpoint {selected.checkpoint}. "
        f"{folder / 'README.md'} says how to run it.",
        as_json,
    )
