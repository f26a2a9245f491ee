"""Writing tables of labels and numbers as CSV, TSV or Parquet."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.storage.atomic import PathLike, check_output, on_first_process, replacing

# A column is a NumPy array of numbers, in which NaN is an empty cell, or a list or Arrow array of texts.
Columns = Mapping[str, Any]

SUFFIXES = (".csv", ".tsv", ".parquet")


def check_table_output(path: PathLike, inputs: Iterable[PathLike] = (), group: Group | None = None) -> None:
    """Refuse a table that could not be written. Every process makes this call."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot write {path}: a table's name must end in {', '.join(SUFFIXES)}")
    check_output(path, inputs, group)


def _arrow(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return pa.array(column, mask=np.isnan(column))
    return (column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)).cast(pa.string())


def _inert(texts: Any) -> Any:
    """An apostrophe before each text that a spreadsheet would run as a formula."""
    guarded = pc.replace_substring_regex(texts, r"^('*(?:\s*[=+@-]|[\t\r\n]))", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, r"^-\d+(\.\d+)?$"), texts, guarded)


def _for_spreadsheets(table: Any) -> Any:
    columns = [_inert(column) if column.type == pa.string() else column for column in table.columns]
    return pa.table(columns, _inert(pa.array(table.column_names)).to_pylist())


def _open(stack: ExitStack, path: PathLike | None, suffix: str, schema: Any) -> Any:
    sink = (
        stack.enter_context(open(stack.enter_context(replacing(path)), "wb")) if path else sys.stdout.buffer
    )  # noqa: SIM115
    if suffix == ".parquet":
        from pyarrow import parquet

        return stack.enter_context(parquet.ParquetWriter(sink, schema))
    from pyarrow import csv

    options = csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    return stack.enter_context(csv.CSVWriter(sink, schema, write_options=options))


def write_table(
    path: PathLike | None, chunks: Iterable[Columns], group: Group | None = None, *, together: bool = False
) -> None:
    """Write the chunks to `path`, or as CSV to standard output. Every process makes this call.

    Process 0 writes every process's chunks, in process order; making one must not need the others.
    With `together`, making a chunk may be collective: all processes make the same number of chunks,
    and they are written round by round. The first chunk, which may have no rows, sets the columns.
    """
    group, suffix, writer = group or local(), Path(path or "-.csv").suffix.lower(), None
    if path is not None:
        check_table_output(path, (), group)
    tables = (pa.table({name: _arrow(column) for name, column in chunk.items()}) for chunk in chunks)
    if suffix != ".parquet":
        tables = (_for_spreadsheets(table) for table in tables)
    with on_first_process(group) as stack:

        def append(table: Any) -> None:
            nonlocal writer
            writer = writer or _open(stack, path, suffix, table.schema)
            writer.write_table(table)

        for batch in ([table] for table in tables) if together else [tables]:
            group.funnel(batch, append)
