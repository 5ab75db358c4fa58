"""The entry point."""

import atexit
import gc
import sys

import typer

from same_server.cli import evaluate, export, local, remote
from same_server.cli.options import command

app = typer.Typer(
    help="A server for vision-language models that keeps learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for function in (
    local.serve,
    remote.learn,
    remote.follow,
    remote.chat,
    remote.tasks,
    remote.rollback,
    remote.cancel,
    remote.retry,
    remote.delete,
    local.train,
    export.export,
):
    app.command()(command(function))
app.command("eval")(command(evaluate.evaluate))


@atexit.register
def _skip_the_last_collection() -> None:
    """It is a large part of a short command's time. Under torch, Triton would report leaks."""
    if "torch" not in sys.modules:
        gc.freeze()
