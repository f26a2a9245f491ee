"""The options of `dtn.read`, for every command that reads a tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import dtn
from dtn.cli.signatures import Added, with_added
from dtn.errors import InputError
from dtn.io.options import DIALECT_OPTIONS

Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Tensor or table files, or a folder.")]

_OPTIONS: dict[str, tuple[Any, Any]] = {
    "modes": (str | None, typer.Option(help="Columns that become modes, as in src,dst,time:1h.")),
    "value": (str | None, typer.Option(help="The column of values. Without it, rows are counted.")),
    "repeats": (str | None, typer.Option(help="How repeated coordinates combine: sum, mean or last.")),
    "transform": (str | None, typer.Option(help="Applied after repeats combine: log1p, sqrt or binary.")),
    "na": (str | None, typer.Option(help="Texts that mean missing, as in NA,null.")),
    "skip_bad_rows": (bool, typer.Option("--skip-bad-rows", help="Leave out and count unreadable rows.")),
    "index_base": (int | None, typer.Option(help="Whether the indices of coordinate text start at 0 or 1.")),
    "shape": (str | None, typer.Option(help="The sizes of coordinate text's modes, as in 100,50,7.")),
    "header": (bool | None, typer.Option("--header/--no-header", help="For columns given by number.")),
    "decimal": (str | None, typer.Option(help="The decimal mark of a table's values: '.' or ','.")),
    "day_first": (bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.")),
    "time_format": (
        str | None,
        typer.Option(help="seconds, milliseconds, spreadsheet (day numbers), or a pattern such as %y%m%d."),
    ),
    "delimiter": (str | None, typer.Option(help="The text between cells, as in '::' or tab.")),
    "quotes": (bool | None, typer.Option("--quotes/--no-quotes", help="Whether quotes enclose cells.")),
    "encoding": (str | None, typer.Option(help="Of a table that is not UTF-8, as in cp1252.")),
}


@dataclass(frozen=True)
class Reader:
    """`dtn.read`, with the options that the user gave."""

    given: dict[str, Any]

    def __call__(self, data: Path | Sequence[Path], **defaults: Any) -> Any:
        return dtn.read(data, **{**defaults, **self.given})


def parse_sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise InputError(f"--shape must be sizes, as in 100,50,7, not {text!r}") from None


def _parsed(name: str, setting: Any) -> Any:
    if name in ("modes", "na"):
        return setting.split(",")
    return parse_sizes(setting) if name == "shape" else setting


def _reader(**settings: Any) -> Reader:
    settings["skip_bad_rows"] = settings.get("skip_bad_rows") or None
    return Reader({name: _parsed(name, setting) for name, setting in settings.items() if setting is not None})


def with_options(command: Callable[..., None], names: Sequence[str] = tuple(_OPTIONS)) -> Callable[..., None]:
    """Give a command these options of `dtn.read`. It receives them as its keyword `read`, a Reader."""
    added = {
        name: Added(kind, option, False if kind is bool else None)
        for name, (kind, option) in _OPTIONS.items()
        if name in names
    }
    return with_added(command, "read", added, _reader)


def with_label_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that takes only labels from a table."""
    return with_options(command, ("modes", "day_first", "time_format", *DIALECT_OPTIONS))
