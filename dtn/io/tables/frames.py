"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow tables in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from json import JSONDecodeError
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dtn.errors import InputError
from dtn.io import arrow, sources
from dtn.io.tables.columns import Batch, Origin, choose
from dtn.io.text_files import in_rounds
from dtn.parallel.group import Group

T = TypeVar("T")

BATCH_ROWS = 1 << 18
_SAMPLE_ROWS = 1 << 14


def _error(table: str, first: int, row: int, cause: str) -> InputError:
    return InputError(f"{table}, row {first + row + 1}: {cause}")


def _require_plain(table: str, name: str, kind: pa.DataType) -> None:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_nested(kind) or (
        isinstance(kind, pa.BaseExtensionType) and kind.storage_type != pa.binary(16)
    ):
        raise InputError(f"column {name!r} of {table} holds {kind}, and not texts, numbers or times")


class FrameTable:
    """A whole table in memory, the same on every process. Every process makes every call."""

    name = "the table"

    def __init__(self, group: Group, frame: Any, wanted: Sequence[str | None]) -> None:
        with group.agreed():
            try:
                names, self.columns = _arrow_columns(frame, wanted)
            except (pa.ArrowException, TypeError) as error:
                raise InputError(f"the table cannot be read: {error}") from None
            self.names: list[str] | None = names
            for name, column in zip(names, self.columns, strict=True):
                _require_plain(self.name, name, column.type)
        self.rows = len(self.columns[0])
        if group.size > 1:
            spots = np.linspace(0, self.rows - 1, min(self.rows, 256)).astype(int).tolist()
            digest = self.rows, str([[column[row] for row in spots] for column in self.columns])
            if group.any(digest != group.broadcast(digest)):
                raise InputError("the table differs between processes; pass the same whole table on each")

    def marks_missing(self, column: int) -> bool:
        return True

    def _rows(self, start: int, stop: int) -> list[Any]:
        return [arrow.whole(column[start:stop]) for column in self.columns]

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        mine = group.share(self.rows)

        origin = Origin(self.name, partial(self._rows, 0, _SAMPLE_ROWS))

        def batch(first: int) -> Batch:
            columns = self._rows(first, min(mine.stop, first + BATCH_ROWS))
            return Batch(columns, first, origin, partial(_error, self.name, first))

        with group.agreed():
            in_rounds(iter(mine[::BATCH_ROWS]), lambda first: parse(batch(first)), consume)


def _arrow_columns(frame: Any, wanted: Sequence[str | None]) -> tuple[list[str], list[Any]]:
    if hasattr(frame, "iloc"):  # pandas: convert only the chosen columns, as others may hold any object
        series = [column for _, column in frame.items()]
        series += [frame.index.get_level_values(name) for name in frame.index.names if name is not None]
        names = [str(column.name) for column in series]
        chosen = choose(wanted, names, FrameTable.name)
        return [names[k] for k in chosen], [_from_pandas(series[k]) for k in chosen]
    table = pa.table(
        frame.collect() if hasattr(frame, "collect_schema") and hasattr(frame, "collect") else frame
    )
    chosen = choose(wanted, table.column_names, FrameTable.name)
    return [table.column_names[k] for k in chosen], [table.column(k) for k in chosen]


def _from_pandas(series: Any) -> Any:
    if series.dtype.kind == "c":
        raise InputError(f"column {series.name!r} must hold real numbers, not complex")
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        column = None
    if column is None or isinstance(column.type, pa.BaseExtensionType):  # periods and intervals
        return pa.array(series.astype("string"), from_pandas=True)
    return column


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:  # Spark's INT96 times would overflow in nanoseconds, which reach only from 1677 to 2262
        with pyarrow.parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError, JSONDecodeError) as error:
        raise InputError(f"{path} is damaged or cut off: {error}") from None


def _partitions(folders: Sequence[str]) -> dict[str, str]:
    """The columns that folders named `key=value` stand for."""
    pairs = [unquote(folder).split("=", 1) for folder in folders if "=" in folder]
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


@dataclass
class _ParquetFile:
    path: Path
    chosen: list[str]
    group_sizes: list[int]
    constants: dict[str, str]  # columns that folders stand for
    progressions: dict[str, tuple[int, int]]  # the start and step of an index that pandas did not store

    @classmethod
    def at(cls, path: Path, folders: Sequence[str], wanted: Sequence[str | None]) -> "_ParquetFile":
        """`folders` are those below the one that was named. One above counts only if its key is wanted."""
        with _parquet(path) as file:
            schema = file.schema_arrow
            sizes = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
            indices = (schema.pandas_metadata or {}).get("index_columns", ())
        progressions = {
            str(index["name"]): (index["start"], index["step"])
            for index in indices
            if isinstance(index, dict) and index["name"] is not None
        }
        constants = {key: value for key, value in _partitions(path.parent.parts).items() if key in wanted}
        constants |= _partitions(folders)
        names = [*schema.names, *(name for name in {**progressions, **constants} if name not in schema.names)]
        chosen = [names[k] for k in choose(wanted, names, str(path))]
        for field in (field for field in schema if field.name in chosen):
            _require_plain(str(path), field.name, field.type)
            if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
                raise InputError(
                    f"column {field.name!r} of {path} holds periods; save them as times or texts"
                )
        return cls(path, chosen, sizes, constants, progressions)

    def _unstored(self, name: str, first: int, count: int) -> Any:
        if name in self.progressions:
            start, step = self.progressions[name]
            return arrow.from_numpy(start + step * np.arange(first, first + count))
        return pa.repeat(arrow.from_texts([self.constants[name]])[0], count)

    def batches(self, rows: range, size: int) -> Iterator[tuple[int, list[Any]]]:
        """The chosen columns in these rows, each batch with the number of its first row."""
        starts = np.cumsum([0, *self.group_sizes])
        for k in np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start)).tolist():
            first = int(starts[k])
            with _parquet(self.path) as file:  # for one row group at a time, or Arrow would hold them all
                stored = [name for name in dict.fromkeys(self.chosen) if name in file.schema_arrow.names]
                for batch in file.iter_batches(size, [k], stored, use_threads=False):
                    batch.validate(full=True)
                    mine = slice(max(0, rows.start - first), rows.stop - first)
                    if mine.start < len(batch):
                        columns = [
                            batch[name] if name in stored else self._unstored(name, first, len(batch))
                            for name in self.chosen
                        ]
                        yield first + mine.start, [column[mine] for column in columns]
                    if (first := first + len(batch)) >= rows.stop:
                        return

    def sample(self) -> list[Any]:
        return next(self.batches(range(_SAMPLE_ROWS), _SAMPLE_ROWS))[1]


class ParquetTable:
    """Every process makes every call."""

    def __init__(self, group: Group, paths: sources.Files, wanted: Sequence[str | None]) -> None:
        self.name = str(paths[0])
        with group.agreed():
            mine = [
                _ParquetFile.at(paths[k], paths.folders_of(paths[k]), wanted) for k in group.share(len(paths))
            ]
        self.files = [file for part in group.allgather(mine) for file in part]
        self.names: list[str] | None = self.files[0].chosen

    def marks_missing(self, column: int) -> bool:
        return True

    def _batches(self, rows: range) -> Iterator[Batch]:
        """These rows of all the files together."""
        before = 0
        for file in self.files:
            origin = Origin(str(file.path), file.sample)
            for first, columns in file.batches(range(rows.start - before, rows.stop - before), BATCH_ROWS):
                yield Batch(columns, before + first, origin, partial(_error, origin.name, first))
            before += sum(file.group_sizes)

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        mine = group.share(sum(sum(file.group_sizes) for file in self.files))
        with group.agreed():
            in_rounds(self._batches(mine), parse, consume)
