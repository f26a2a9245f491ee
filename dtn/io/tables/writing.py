"""Writing tables of labels and numbers as CSV, TSV or Parquet."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.errors import InputError
from dtn.io.arrow import from_numpy, from_texts, whole
from dtn.io.tables.formulas import guarded
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.storage.atomic import PathLike, check_output, opened_to_replace

# A column is a NumPy array of numbers, in which NaN is an empty cell, or a sequence or Arrow array of texts.
Columns = Mapping[str, Any]

SUFFIXES = (".csv", ".tsv", ".parquet")


def check_table_output(path: PathLike, inputs: Iterable[PathLike] = (), group: Group | None = None) -> None:
    """Refuse a table that could not be written. Every process makes this call."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot write {path}: a table's name must end in {', '.join(SUFFIXES)}")
    check_output(path, inputs, group)


def _arrow(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        numbers = from_numpy(column)
        return pc.if_else(pc.is_nan(numbers), pa.nulls(len(column), numbers.type), numbers)
    return (column if isinstance(column, pa.Array) else from_texts(column)).cast(pa.string())


def _for_spreadsheets(table: Any) -> Any:
    columns = [guarded(whole(column)) if column.type == pa.string() else column for column in table.columns]
    return pa.Table.from_arrays(columns, guarded(from_texts(table.column_names)).to_pylist())


def _open(stack: ExitStack, path: PathLike | None, suffix: str, schema: Any) -> Any:
    sink = sys.stdout.buffer if path is None else stack.enter_context(opened_to_replace(path))
    if suffix == ".parquet":
        from pyarrow import parquet

        return stack.enter_context(parquet.ParquetWriter(sink, schema))
    from pyarrow import csv

    options = csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    return stack.enter_context(csv.CSVWriter(sink, schema, write_options=options))


def _table(chunk: Columns) -> Any:
    return pa.Table.from_arrays([_arrow(column) for column in chunk.values()], list(chunk))


@contextmanager
def appending(path: PathLike | None) -> Iterator[Callable[[Columns], None]]:
    """A function that adds rows to `path`, or as CSV to standard output. Not collective.

    The first chunk, which may have no rows, sets the columns. The file appears when the block succeeds.
    """
    suffix, writer = Path(path or "-.csv").suffix.lower(), None
    with ExitStack() as stack:

        def append(chunk: Columns) -> None:
            nonlocal writer
            table = _table(chunk) if suffix == ".parquet" else _for_spreadsheets(_table(chunk))
            writer = writer or _open(stack, path, suffix, table.schema)
            writer.write_table(table)

        yield append


def write_table(
    path: PathLike | None, chunks: Iterable[Columns], group: Group | None = None, *, together: bool = False
) -> None:
    """Write the chunks, as `appending` does. Every process makes this call.

    Process 0 writes every process's chunks, in process order; making one must not need the others.
    With `together`, making a chunk may be collective: all processes make the same number of chunks,
    and they are written round by round.
    """
    group = group or local()
    if path is not None:
        check_table_output(path, (), group)
    with group.agreed(), appending(path) as append:
        for batch in ([chunk] for chunk in chunks) if together else [chunks]:
            group.funnel(batch, append)
