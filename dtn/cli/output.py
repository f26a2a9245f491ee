"""Printing results. Only process 0's standard output is open, so every process may print."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from dtn.analysis.facts import printable
from dtn.storage.records import plain

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]


def print_json(value: Any) -> None:
    print(json.dumps(plain(value)))


def _cell(value: Any) -> str:
    return printable("" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns: texts to the left, and numbers to the right."""
    rows = plain(list(rows))
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = [">" if any(isinstance(row[k], int | float) for row in rows) else "<" for k in range(len(header))]
    for line in lines:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True))
        print("  ".join(cells).rstrip())
