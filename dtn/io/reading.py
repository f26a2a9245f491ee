"""`dtn.read`: checking the options, and choosing a reader by what the file holds."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError, unknown
from dtn.io import sources
from dtn.io.formats import coordinates, detection
from dtn.io.options import Options
from dtn.io.tables.columns import is_number
from dtn.io.text_files import TextFile
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of, local
from dtn.tensors.axes import plain_axes
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor


def _within(
    name: str, function: Callable[[Array], Array], holds: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """NaN means unknown, so a transform must not make any."""

    def transform(values: Array) -> Array:
        if not (good := holds(values) | np.isnan(values)).all():
            raise InputError(f"the transform {name} cannot take the value {values[~good][0]}")
        return function(values)

    return transform


TRANSFORMS = {
    "log1p": _within("log1p", np.log1p, lambda values: values > -1),
    "sqrt": _within("sqrt", np.sqrt, lambda values: values >= 0),
    "binary": lambda values: np.where(np.isnan(values), np.nan, values != 0),
}


def read(
    paths: Any,
    *,
    modes: Sequence[str | int] | str | None = None,
    value: str | int | None = None,
    repeats: str | None = None,
    transform: str | None = None,
    na: Sequence[str] | str | None = None,
    skip_bad_rows: bool = False,
    index_base: int | None = None,
    shape: Sequence[int] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    time_format: str | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    comm: Any = None,
) -> SparseTensor | DenseTensor:
    """Read a tensor; each process reads its own part. Every process makes this call.

    paths: a file, several, a folder or a pattern; or a pandas, Polars or Arrow table.
    modes: a table's columns that become modes, by name or by number from 1. `time:1h` cuts timestamps
        into intervals; `time:hour`, `time:weekday` and `time:month` take that part of them.
        For any other file, names for its modes.
    value: the column of values. Without it, a table's rows are counted.
    repeats: how repeated coordinates combine: "sum", "mean" or "last". By default they are summed,
        but averaged for a fit with `missing=True`.
    transform: "log1p", "sqrt" or "binary", applied after repeats are combined.
    na: texts that mean missing. A row with one as a key or as its value is left out, and counted.
    skip_bad_rows: leave out and count the rows that cannot be read, instead of refusing the file.
    index_base, shape: for coordinate text, its first index (0 or 1) and its sizes.
    header: whether a CSV file whose columns are given by number has one.
    decimal, day_first: how to read 1,234 and 01/02/2024, where a file's first rows do not show it.
    time_format: what the numbers of a time count ("seconds", "milliseconds", "microseconds", "nanoseconds",
        or "spreadsheet" for day numbers), or a pattern for `datetime.strptime`.
    delimiter: the text between cells, of any length, where the file does not show it.
    quotes: False if a quote in a CSV or TSV file is a character like any other.
    encoding: of a CSV or TSV file that is not UTF-8 and has no byte order mark, such as "cp1252".

    >>> sales = dtn.read("sales.csv", modes=["item", "month"], value="sold")
    >>> sales.labels["item"], sales.to_dense().tolist()
    (['ice', 'soup', 'tea'], [[0.0, 8.0], [5.0, 0.0], [10.0, 4.0]])
    """
    keywords = {name: setting for name, setting in locals().items() if name not in ("paths", "comm")}
    return read_with(paths, Options.checked(keywords), group_of(comm))


def read_with(paths: Any, options: Options, group: Group) -> SparseTensor | DenseTensor:
    """As `read`. Every process makes this call."""
    started = time.perf_counter()
    if options.transform not in (None, *TRANSFORMS):
        raise unknown("transform", options.transform, map(repr, TRANSFORMS))
    try:
        with threads.using(group.cores):
            x = _read(group, paths, options)
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if options.transform:
        x = x.mapped(TRANSFORMS[options.transform])
    x.read_options = options.given()
    x.read_seconds = group.max(time.perf_counter() - started)
    return x


def _read(group: Group, source: Any, options: Options) -> SparseTensor | DenseTensor:
    if not sources.is_frame(source):
        paths = sources.as_paths(source)
        if binary := group.broadcast(group.process == 0 and [p for p in paths if detection.recognises(p)]):
            if len(paths) > 1:
                raise InputError(f"{binary[0]} holds a whole tensor, so it must be read alone")
            options.allow_only({"modes", "repeats"}, str(paths[0]))
            return _named(detection.read_file(paths[0], group, options.repeats), options.modes)
        source = sources.files(group, paths)
        with group.agreed():
            texts = [TextFile(path) for path in source] if _holds_coordinates(source, options) else []
        if texts:
            return _named(coordinates.read_coordinates(group, texts, options), options.modes)
    from dtn.io.tables.reading import read_table

    return read_table(group, source, options)


def _holds_coordinates(paths: Sequence[Path], options: Options) -> bool:
    path = next((path for path in paths if path.stat().st_size), paths[0])
    if sources.is_parquet(path) or any(is_number(mode.split(":")[0]) for mode in options.modes or ()):
        return False
    if options.value is not None or options.delimiter:
        return False
    if options.modes and re.search(r"\.[ct]sv(\.|$)", path.name.lower()):
        return False
    return coordinates.recognises(TextFile(path), hinted=".tns" in path.suffixes)


def _named(x: SparseTensor | DenseTensor, modes: Sequence[str] | None) -> SparseTensor | DenseTensor:
    if modes is not None:
        if len(modes) != len(x.axes) or len(set(modes)) != len(modes) or not all(modes):
            raise InputError(f"this file is no table, so --modes must give {len(x.axes)} different names")
        if x.modes == tuple(axis.name for axis in plain_axes(x.shape)):
            x.axes = tuple(replace(axis, name=name) for axis, name in zip(x.axes, modes, strict=True))
        elif x.modes != tuple(modes):
            raise InputError(f"this file already names its modes: {', '.join(x.modes)}")
    return x


def is_table(source: Any, options: Options) -> bool:
    """Whether `modes` would choose columns of it. Not collective."""
    if sources.is_frame(source):
        return True
    paths = sources.as_paths(source)
    return not detection.recognises(paths[0]) and not _holds_coordinates(
        sources.files(local(), paths), options
    )
