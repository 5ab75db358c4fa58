"""Turns a pydantic model's fields into command-line options, so that each is declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings

import same_client as remote
from same_server.cli.output import BAD_INPUT, FAILED, INTERRUPTED, UNREACHABLE, err, plain, stop
from same_train import errors

# The exit code, and what to do next where the message does not say. The first match counts.
_OUTCOMES: list[tuple[type | UnionType, int, str]] = [
    (remote.WrongServer, UNREACHABLE, "Check --url."),
    (remote.Unreachable, UNREACHABLE, "Start `same serve` and wait for Ready, or check --url."),
    (remote.Unauthorized, BAD_INPUT, "Set that variable here, or name the directory: --data-dir."),
    (remote.NotFound, BAD_INPUT, "`same tasks` lists tasks, jobs and checkpoints."),
    (remote.Busy | remote.ServerError, FAILED, ""),
    (remote.Refused | errors.InvalidInput | errors.NotFound, BAD_INPUT, ""),
    (Exception, FAILED, ""),
]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Spreads each parameter that is a model into options, and reports errors without a trace."""
    given = inspect.signature(function).parameters.values()
    models = {p.name: p.annotation for p in given if _is_model(p.annotation)}

    @wraps(function)
    def run(**arguments: Any) -> None:
        try:
            for name, model in models.items():
                options = {field: arguments.pop(field) for field in model.model_fields}
                arguments[name] = model(**{k: v for k, v in options.items() if v is not None})
            function(**arguments)
        except ValidationError as error:
            raise stop("; ".join(map(_fault, error.errors())), BAD_INPUT) from None
        except UnicodeEncodeError as error:
            raise stop(f"{error.object[:100]!a} is not valid UTF-8.", BAD_INPUT) from None
        except BrokenPipeError:
            raise  # typer ends quietly, as a pipe into `head` expects
        except KeyboardInterrupt as interruption:
            err.print(plain(" ".join(["Interrupted.", *_notes(interruption)])))
            raise typer.Exit(INTERRUPTED) from None
        except (remote.ClientError, errors.SameError, OSError) as error:
            _, code, advice = next(own for own in _OUTCOMES if isinstance(error, own[0]))
            raise stop(" ".join(filter(None, [str(error), advice, *_notes(error)])), code) from None

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in given if p.name not in models]
    parameters += [_option(model, name) for model in models.values() for name in model.model_fields]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _fault(fault: Any) -> str:
    option = f"--{_dashed(fault['loc'][0])}: " if fault["loc"] else ""
    return option + fault["msg"].removeprefix("Value error, ")


def _notes(error: BaseException) -> list[str]:
    return getattr(error, "__notes__", [])


def _is_model(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, BaseModel)


def _dashed(name: object) -> str:
    return str(name).replace("_", "-")


def _option(model: type[BaseModel], name: str) -> inspect.Parameter:
    field = model.model_fields[name]
    kind: Any = field.annotation
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    variable = f" (SAME_{name.upper()})" if issubclass(model, BaseSettings) else ""
    option = typer.Option(
        f"--{_dashed(name)}",
        help=f"{field.description or ''}{variable}",
        show_default=str(field.default) if field.default else False,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
