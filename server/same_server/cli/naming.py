"""A dataset's path, and the task's name that follows from it."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated

import typer

from same_client.schemas import check_task_name
from same_train.errors import InvalidInput

DatasetPath = Annotated[
    Path, typer.Argument(exists=True, help="A dataset: a file, a zip or a folder.")
]
Name = Annotated[str | None, typer.Option(help="The task's name. Default: from the path.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def task_name(path: Path, given: str | None) -> str:
    path = path.resolve()
    stem = path.name if path.is_dir() else path.stem
    stem = path.parent.name if stem.lower() == "train" else stem
    unaccented = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    try:
        return check_task_name(given or re.sub(r"[^\w-]+", "_", unaccented).strip("_")[:64])
    except ValueError as error:
        raise InvalidInput(f"Choose another --name: {error}.") from None


def check_meant(name: str, given: str | None, taken: bool) -> None:
    """Two datasets' files may well be named alike, so only --name continues a task."""
    if taken and not given:
        raise InvalidInput(
            f"There is already a task named '{name}'. To add to it, give --name {name}. For a "
            "new task, give another --name."
        )
