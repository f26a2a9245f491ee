"""The options of `dtn.fit`, for every command that fits."""

from collections.abc import Callable, Collection
from typing import Any

import typer

from dtn.cli.signatures import Added, Command, with_added
from dtn.errors import InputError
from dtn.fitting.options import DECLARED


def parse_rank(text: str | None) -> Any:
    """`25`, `30,30,10` or `a=8,b=6`."""
    if text is None:
        return None
    try:
        if "=" in text:
            return {bond.strip(): int(rank) for bond, rank in (part.split("=") for part in text.split(","))}
        return [int(part) for part in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--rank must look like 25, 30,30,10 or a=8,b=6, not {text!r}") from None


def _keywords(nonnegative_modes: str | None, **options: Any) -> dict[str, Any]:
    if nonnegative_modes:
        if options["nonnegative"]:
            raise InputError("give --nonnegative for every mode, or --nonnegative-modes for some, not both")
        options["nonnegative"] = nonnegative_modes.split(",")
    if "rank" in options:
        options["rank"] = parse_rank(options["rank"])
    if options.get("fixed"):
        options["fixed"] = options["fixed"].split(",")
    return options


def with_options(without: Collection[str] = (), **defaults: Any) -> Callable[[Command], Command]:
    """Give a command the options of `dtn.fit`. It receives them as its keyword `options`, a dict."""
    added = {}
    for name, declared in DECLARED.items():
        if (kind := declared.metadata["typed"]) and name not in without:
            default = defaults.get(name, None if declared.default == () else declared.default)
            only_on = [f"--{name}"] if default is False else []  # such a flag needs no --no- form
            option = typer.Option(*only_on, help=declared.metadata["help"])
            added[name] = Added(kind | None if default is None else kind, option, default)
        if name == "nonnegative":
            option = typer.Option(help="Keep only these modes nonnegative.")
            added["nonnegative_modes"] = Added(str | None, option, None)
    return lambda command: with_added(command, "options", added, _keywords)
