"""Writing a tensor in the format that a file's name asks for. Every process makes every call."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats import matlab, splatt
from dtn.io.formats.label_writer import labels_beside
from dtn.io.sinks import ROWS, Sink, sink_at, uncompressed
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.storage.atomic import PathLike, check_output, on_first_process
from dtn.storage.dense import npy_header, values_of, write_npy
from dtn.tensors.axes import Axis
from dtn.tensors.dense import DenseTensor
from dtn.tensors.labels import NumberedLabels
from dtn.tensors.ranges import in_ranges
from dtn.tensors.sparse import SparseTensor

Stored = SparseTensor | DenseTensor


def _entries(x: Stored) -> SparseTensor:
    """The entries in order. A dense tensor loses its zeros, unless NaN shows that they are observations."""
    if isinstance(x, DenseTensor):
        with x.group.agreed():
            has_gaps = any(np.isnan(slab).any() for _, slab in x.slabs())
        x = x.entries_where(
            partial(np.ones_like, dtype=bool) if x.group.any(has_gaps) else lambda slab: slab != 0
        )
    with threads.using(x.group.cores):
        return in_ranges(x)


def _spaced(numbers: Sequence[int]) -> str:
    return " ".join(map(str, numbers))


def _coordinate_lines(x: SparseTensor, sink: Sink) -> None:
    sink.lines(
        len(x.values), lambda span: [*(c[span].astype(np.int64) + 1 for c in x.columns), x.values[span]]
    )


def _frostt(x: Stored, sink: Sink) -> None:
    x = _entries(x)
    reach = x.group.max(np.array([int(column.max()) + 1 if len(column) else 0 for column in x.columns]))
    if tuple(reach) != x.shape:  # a comment to other programs, which cannot know of the last, empty slices
        sink.once(f"# dtn shape {_spaced(x.shape)}\n")
    _coordinate_lines(x, sink)


def _toolbox(x: Stored, sink: Sink) -> None:
    sizes = f"{len(x.shape)}\n{_spaced(x.shape)}\n"
    if isinstance(x, SparseTensor):
        sink.once(f"sptensor\n{sizes}{x.nnz}\n")
        _coordinate_lines(_entries(x), sink)
        return
    sink.once(f"tensor\n{sizes}")
    for values in x.streamed("F"):
        sink.matrix(values[:, None].astype(np.float64))


def _matrix_market(x: Stored, sink: Sink) -> None:
    if len(x.shape) != 2:
        raise InputError(f"Matrix Market holds matrices, and this tensor has {len(x.shape)} modes")
    x = _entries(x)
    sink.once(f"%%MatrixMarket matrix coordinate real general\n{_spaced([*x.shape, x.nnz])}\n")
    _coordinate_lines(x, sink)


def _splatt(x: Stored, sink: Sink) -> None:
    x = _entries(x)
    index = np.dtype(np.uint32 if max(x.nnz, *x.shape) < 2**32 else np.uint64)
    sink.once(
        splatt.HEADER.pack(0, index.itemsize, 8) + np.array([len(x.shape), *x.shape, x.nnz], index).tobytes()
    )
    for column in x.columns:
        sink.array(column, index)
    sink.array(x.values, np.float64)


def _dense(x: Stored) -> DenseTensor:
    return DenseTensor.from_whole(x.to_dense(), x.axes, x.group) if isinstance(x, SparseTensor) else x


@contextmanager
def _inside(outer: Sink, opener: Callable[[Any], Any]) -> Iterator[Sink]:
    """A sink for what process 0 opens inside the outer one's file."""
    with on_first_process(outer.group) as stack:
        with outer.group.agreed():
            inner = None if outer.file is None else stack.enter_context(opener(outer.file))
        yield Sink(outer.group, inner)


def _npz(x: Stored, sink: Sink) -> None:
    """The layout of a sparse tensor is that of pydata/sparse and of SciPy at once."""
    with _inside(sink, partial(zipfile.ZipFile, mode="w")) as archive:

        def member(name: str) -> Any:
            return _inside(archive, lambda file: file.open(f"{name}.npy", "w", force_zip64=True))

        if isinstance(x, DenseTensor):
            with member("tensor") as part:
                part.once(npy_header(x.shape, x.stored_type()))
                for values in x.streamed("C"):
                    part.once(values.tobytes())
            return
        x = _entries(x)
        for name, value in {"format": "coo", "shape": x.shape, "fill_value": 0.0, "_is_array": True}.items():
            with member(name) as part:
                part.once(npy_header((array := np.asarray(value)).shape, array.dtype) + array.tobytes())
        for name, rows, shape, dtype in (
            ("coords", x.columns, (len(x.shape), x.nnz), np.int64),
            ("data", [x.values], (x.nnz,), np.float64),
        ):
            with member(name) as part:
                part.once(npy_header(shape, dtype))
                for row in rows:
                    part.array(row, dtype)


def _matlab(x: Stored, sink: Sink) -> None:
    if isinstance(x, DenseTensor):
        matlab.require_room(x.nnz, x.shape, x.group)
        matlab.save(sink, "X", matlab.toolbox_object("tensor", data=x.to_dense(), size=x.shape))
        return
    matlab.require_room(x.nnz * (len(x.shape) + 1), x.shape, x.group)
    x = _entries(x)
    subs, vals = x.group.concatenate(np.column_stack(x.columns) + 1.0), x.group.concatenate(x.values)[:, None]
    matlab.save(sink, "X", matlab.toolbox_object("sptensor", subs=subs, vals=vals, size=x.shape))


def label_column(axis: Axis, positions: Array) -> Any:
    """The labels at these positions, as a column of a table."""
    if isinstance(axis.labels, NumberedLabels):
        return positions.astype(np.int64) + axis.labels.first
    return axis.labels.packed(positions).to_arrow()


def _table(x: Stored, path: Path) -> None:
    from dtn.io.tables.writing import write_table

    x, value = _entries(x), "value"
    while value in map(str.casefold, x.modes):
        value += "_"

    def chunks() -> Iterator[dict[str, Any]]:
        for span in rounds(x.group, len(x.values)):
            labels = {
                axis.name: label_column(axis, c[span]) for axis, c in zip(x.axes, x.columns, strict=True)
            }
            yield {**labels, value: x.values[span]}

    write_table(path, chunks(), x.group, together=True)


def rounds(group: Group, count: int, width: int = 4) -> Iterator[slice]:
    """Slices of each process's `count` rows, in process order; they are empty while it is another's turn."""
    for process, rows in enumerate(group.counts(count).tolist()):
        for span in threads.spans(rows, 16 * ROWS // width) if rows or not process else ():
            yield span if process == group.process else slice(0)


# The writer of each format with no room for labels, and the number from which its indices count.
_PLAIN: dict[str, tuple[Callable[[Stored, Sink], None], int]] = {
    ".tns": (_frostt, 1),
    ".txt": (_toolbox, 1),
    ".mtx": (_matrix_market, 1),
    ".bin": (_splatt, 1),
    ".mat": (_matlab, 1),
    ".npz": (_npz, 0),
}
_TEXT, _TABLES, _NATIVE = (".tns", ".txt", ".mtx"), (".csv", ".tsv", ".parquet"), (".h5", ".hdf5")


def suffix_of(path: Path) -> str:
    """The suffix that names the format, which must be one that tensors are written in."""
    suffix, suffixes = uncompressed(path).suffix.lower(), (*_NATIVE, *_PLAIN, ".npy", *_TABLES)
    if suffix not in (_TEXT if uncompressed(path) != path else suffixes):
        raise InputError(
            f"cannot write a tensor to {path}: the name must end in {', '.join(suffixes)}; "
            f"{', '.join(_TEXT)} may be followed by .gz, .bz2 or .zst"
        )
    return suffix


def first_label(path: Path) -> int:
    """The number from which indices count in a file of this name."""
    return _PLAIN.get(suffix_of(path), (None, 0))[1]


def write(x: Any, path: PathLike, *, comm: Any = None) -> None:
    """Write a tensor, or anything that `dtn.fit` takes as one, in the format that the name ends in.

    An earlier file stays whole if this fails. Every process makes this call.

    >>> dtn.write(x, "sales.tns")
    >>> dtn.read("sales.tns").nnz
    8
    """
    from dtn.io.objects import as_tensor

    x, path = as_tensor(x, comm), Path(path)
    suffix = suffix_of(path)
    check_output(path, (), x.group)
    if not isinstance(x, Stored):
        x = DenseTensor.from_whole(x.to_dense(), x.axes, x.group)
    if suffix in _NATIVE:
        from dtn.io.formats.native import write_tensor

        write_tensor(x, path)
    elif suffix in _TABLES:
        _table(x, path)
    elif suffix == ".npy":
        x = _dense(x)
        with labels_beside(path, x.axes, x.group, 0, True):
            write_npy(path, x.shape, x.stored_type(), x.group, values_of(x))
    else:
        writer, first = _PLAIN[suffix]
        is_coordinates = suffix == ".tns" or (suffix == ".txt" and isinstance(x, SparseTensor))
        with labels_beside(path, x.axes, x.group, first, not is_coordinates), sink_at(path, x.group) as sink:
            writer(x, sink)
