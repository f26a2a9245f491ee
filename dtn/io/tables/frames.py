"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow tables in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.tables.columns import Batch, choose
from dtn.io.text_files import in_rounds
from dtn.parallel.group import Group

T = TypeVar("T")

BATCH_ROWS = 1 << 18
_SAMPLE_ROWS = 1 << 14


def _error(table: str, first: int, row: int, cause: str) -> InputError:
    return InputError(f"{table}, row {first + row + 1}: {cause}")


def _require_plain(table: str, name: str, kind: pa.DataType) -> None:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise InputError(f"column {name!r} of {table} holds {kind}, and not texts, numbers or times")


class FrameTable:
    """A whole table in memory, the same on every process. Every process makes every call but `sample`."""

    name = "the table"
    delimiter: str | None = None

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

    def sample(self) -> list[Any]:
        return [arrow.whole(column[:_SAMPLE_ROWS]) for column in self.columns]

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        mine = group.share(self.rows)

        def batch(first: int) -> Batch:
            columns = [
                arrow.whole(column[first : min(mine.stop, first + BATCH_ROWS)]) for column in self.columns
            ]
            return Batch(columns, first, partial(_error, self.name, first))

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

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or cut off: {error}") from None


def _partitions(path: Path) -> dict[str, str]:
    """The columns that folders named `key=value` stand for."""
    pairs = [unquote(part).split("=", 1) for part in path.parent.parts if "=" in part]
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


class ParquetTable:
    """Every process makes every call but `sample`."""

    delimiter: str | None = None

    def __init__(self, group: Group, paths: Sequence[Path], wanted: Sequence[str | None]) -> None:
        self.name, self.paths = str(paths[0]), paths
        with group.agreed():
            mine = [self._describe(paths[k], wanted) for k in group.share(len(paths))]
        self.chosen, self.group_sizes = zip(
            *(file for part in group.allgather(mine) for file in part), strict=True
        )
        self.names: list[str] | None = self.chosen[0]

    @staticmethod
    def _describe(path: Path, wanted: Sequence[str | None]) -> tuple[list[str], list[int]]:
        with _parquet(path) as file:
            schema = file.schema_arrow
            sizes = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
        names = [*schema.names, *(key for key in _partitions(path) if key not in schema.names)]
        chosen = [names[k] for k in choose(wanted, names, str(path))]
        for field in schema:
            if field.name in chosen:
                _require_plain(str(path), field.name, field.type)
        return chosen, sizes

    def _batches(self, rows: range) -> Iterator[Batch]:
        """These rows of all the files together."""
        file_start = 0
        for path, chosen, sizes in zip(self.paths, self.chosen, self.group_sizes, strict=True):
            starts = file_start + np.cumsum([0, *sizes])
            groups = np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start)).tolist()
            for k in groups:  # one at a time, or Arrow would hold them all
                first = int(starts[k])
                for columns in self._row_group(path, k, chosen):
                    mine = slice(max(0, rows.start - first), rows.stop - first)
                    if mine.start < len(columns[0]):
                        error = partial(_error, str(path), first + mine.start - file_start)
                        yield Batch([column[mine] for column in columns], first + mine.start, error)
                    if (first := first + len(columns[0])) >= rows.stop:
                        return
            file_start = int(starts[-1])

    @staticmethod
    def _row_group(path: Path, number: int, chosen: Sequence[str]) -> Iterator[list[Any]]:
        constants = _partitions(path)
        with _parquet(path) as file:
            stored = [name for name in dict.fromkeys(chosen) if name in file.schema_arrow.names]
            for batch in file.iter_batches(BATCH_ROWS, [number], stored, use_threads=False):
                batch.validate(full=True)
                yield [
                    batch[name]
                    if name in stored
                    else pa.repeat(arrow.from_texts([constants[name]])[0], len(batch))
                    for name in chosen
                ]

    def sample(self) -> list[Any]:
        batch = next(self._batches(range(_SAMPLE_ROWS)), None)
        return batch.columns if batch else [arrow.from_texts([])] * len(self.chosen[0])

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        with group.agreed():
            in_rounds(self._batches(group.share(sum(map(sum, self.group_sizes)))), parse, consume)
