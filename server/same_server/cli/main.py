"""The entry point."""

import atexit
import gc

import typer

from same_server.cli import evaluate, export, local, remote
from same_server.cli.options import command

# Collecting every module's objects on the way out is a large part of a short command's time.
atexit.register(gc.freeze)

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
