"""Turns a pydantic model's fields into command-line options, so that each is declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings

from same_client import ClientError, Refused, Unreachable
from same_server.cli.output import BAD_INPUT, FAILED, UNREACHABLE, stop
from same_train.errors import InvalidInput, NameTaken, SameError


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
            faults = (f"--{_dashed(f['loc'][0])}: {f['msg']}" for f in error.errors())
            raise stop("; ".join(faults), BAD_INPUT) from None
        except Unreachable as error:
            raise stop(
                f"{error} Start `same serve`, and wait for it to say Ready.", UNREACHABLE
            ) from None
        except (ClientError, SameError, OSError) as error:
            refused = isinstance(error, Refused) and (error.status or 500) < 500
            code = BAD_INPUT if refused or isinstance(error, InvalidInput | NameTaken) else FAILED
            raise stop(str(error), code) from None

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in given if p.name not in models]
    parameters += [_option(model, name) for model in models.values() for name in model.model_fields]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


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
