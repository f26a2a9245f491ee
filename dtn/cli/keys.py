"""The MODEL and MODE=LABEL arguments of a query."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dtn.errors import InputError

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]


def parse_key(arguments: Sequence[str]) -> dict[str, str]:
    key: dict[str, str] = {}
    for argument in arguments:
        mode, equals, label = argument.partition("=")
        if not equals:
            raise InputError(f"{argument!r} must be MODE=LABEL, as in dest=LAX")
        if mode in key:
            raise InputError(f"the mode {mode!r} is given twice")
        key[mode] = label
    return key
