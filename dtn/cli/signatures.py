"""Giving a command options that are declared elsewhere. Typer reads them from its signature."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NamedTuple

import typer

Command = Callable[..., None]


def option(text: str, *names: str) -> Any:
    """`typer.Option`, with the help first."""
    return typer.Option(*names, help=text)


class Added(NamedTuple):
    kind: Any
    option: Any  # from `typer.Option`
    default: Any


def with_added(
    command: Command, keyword: str, added: dict[str, Added], collect: Callable[..., Any]
) -> Command:
    """The command with the `added` options. It receives collect(**their values) as its `keyword`."""

    @wraps(command)
    def run(*positional: Any, **arguments: Any) -> None:
        collected = collect(**{name: arguments.pop(name, each.default) for name, each in added.items()})
        command(*positional, **arguments, **{keyword: collected})

    parameters = [
        p for p in inspect.signature(command, eval_str=True).parameters.values() if p.name != keyword
    ]
    for name, (kind, declared, default) in added.items():
        annotation = Annotated[kind, declared]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
