"""A sparse tensor whose entries are spread over processes."""

import copy
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array, position_array, real_array
from dtn.errors import InputError
from dtn.parallel import memory, threads
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of
from dtn.tensors.axes import Axis, HasAxes, plain_axes
from dtn.tensors.checks import length, not_finite
from dtn.tensors.coded import Coded
from dtn.tensors.entries import Entries, position_type

_PIECE = 1 << 20


class SparseTensor(HasAxes):
    """The whole tensor, the same on every process; each keeps a share. Every process makes every call.

    `coords` is (nnz, order), 0-based. Repeats are summed, but a fit with `missing=True` averages them;
    `repeats` ("sum", "mean" or "last") chooses one way for both.

    This process's entries are `columns` (the positions in each mode: uint32, or int64 in a mode
    longer than 2^32) and `values` (float64), in lexicographic order. No coordinate is on two processes.
    A fit may replace those arrays, so ask for them again after it.

    >>> dtn.SparseTensor([[0, 1], [1, 2], [0, 1]], [1, 5, 2], shape=(2, 3)).to_dense()
    array([[0., 3., 0.],
           [0., 0., 5.]])
    """

    # A fit may swap these for smaller codes, which it shares. Asking for `columns` or `values` undoes that.
    coded_columns: list[Coded]
    coded_values: Coded
    nnz: int
    observed: Array | None = None  # the values that `known` gives, if on any process they differ
    repeats = 0  # how many entries were merged into others
    read_seconds = 0.0
    read_options: Mapping[str, Any] = {}  # the keywords that `dtn.read` was given

    def __init__(
        self,
        coords: Any,
        values: Any,
        shape: Sequence[int] | None = None,
        *,
        repeats: str | None = None,
        comm: Any = None,
    ) -> None:
        group = group_of(comm)
        with group.agreed():
            coords, values, axes = _checked(coords, values, shape)
        if group.size > 1 and len(set(group.allgather(_checksum(coords, values)))) > 1:
            raise InputError(
                "the entries differ between processes; pass the same whole tensor on each, "
                "or each one's share to SparseTensor.from_parts"
            )
        _require_one_shape(group, axes)
        mine = slice(group.share(len(values)).start, group.share(len(values)).stop)
        self.__dict__.update(
            vars(self.from_entries(list(coords[mine].T), values[mine], axes, group, repeats))
        )

    @classmethod
    def from_parts(
        cls, coords: Any, values: Any, shape: Sequence[int], *, repeats: str | None = None, comm: Any = None
    ) -> "SparseTensor":
        """Each process passes any share of the entries.

        >>> my_coords, my_values = [[0, 1], [1, 2]], [3, 5]
        >>> dtn.SparseTensor.from_parts(my_coords, my_values, shape=(2, 3)).nnz
        2
        """
        group = group_of(comm)
        with group.agreed():
            if shape is None:
                raise InputError("from_parts needs the shape of the whole tensor")
            coords, values, axes = _checked(coords, values, shape)
        _require_one_shape(group, axes)
        return cls.from_entries(list(coords.T), values, axes, group, repeats)

    @classmethod
    def from_entries(
        cls,
        columns: Sequence[Array],
        values: Array,
        axes: Sequence[Axis],
        group: Group,
        repeats: str | None = None,
    ) -> "SparseTensor":
        """Copy this process's entries, in any order, whose positions are known to be within the axes."""
        entries = Entries(len(axes), repeats)
        entries.add(columns, values, group.process)
        return cls.from_stream(entries, axes, group)

    @classmethod
    def from_stream(cls, entries: Entries, axes: Sequence[Axis], group: Group) -> "SparseTensor":
        """Take over the arrays of `entries`."""
        entries.trim()
        for mode, axis in enumerate(axes):
            entries.columns[mode] = entries.columns[mode].astype(position_type(axis.size), copy=False)
        with threads.using(group.cores):
            entries.settle(group)
        values, observed = entries.results(group)
        x = cls.from_sorted(entries.columns, values, axes, group)
        x.observed, x.repeats = observed, group.sum(entries.added) - x.nnz
        return x

    @classmethod
    def from_sorted(
        cls, columns: list[Array], values: Array, axes: Sequence[Axis], group: Group
    ) -> "SparseTensor":
        """Wrap entries that already are as the class describes."""
        x = cls.__new__(cls)
        x.columns, x.values = columns, values
        x.axes, x.group, x.nnz = tuple(axes), group, group.sum(len(values))
        return x

    @property
    def columns(self) -> list[Array]:
        """For each mode, the positions of this process's entries."""
        self.coded_columns = [column.decoded() for column in self.coded_columns]
        return [column.codes for column in self.coded_columns]

    @columns.setter
    def columns(self, columns: Sequence[Array]) -> None:
        self.coded_columns = list(map(Coded.plain, columns))

    @property
    def values(self) -> Array:
        """The values of this process's entries."""
        self.coded_values = self.coded_values.decoded()
        return self.coded_values.codes

    @values.setter
    def values(self, values: Array) -> None:
        self.coded_values = Coded.plain(values)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{axis.name}: {axis.size}" for axis in self.axes)
        return f"<SparseTensor ({sizes}), {self.nnz} entries>"

    def mapped(self, function: Callable[[Array], Array]) -> "SparseTensor":
        """The tensor of an entry-by-entry function, which must keep zero at zero."""
        x = copy.copy(self)
        with self.group.agreed():
            x.values = function(self.values)
            x.observed = None if self.observed is None else function(self.observed)
        return x

    def known(self) -> "SparseTensor":
        """The entries as observations: zeros are kept, NaN is left out, and repeats are averaged.

        Repeats stay as they were combined if the user chose the way, or if a table's rows were counted.

        >>> rated_twice = dtn.SparseTensor([[0, 0], [0, 0]], [3, 5])
        >>> rated_twice.sum(), rated_twice.known().sum()
        (8.0, 4.0)
        """
        columns, values = self.columns, self.values if self.observed is None else self.observed
        if np.isnan(values.min(initial=0)):
            kept = ~np.isnan(values)
            columns, values = [column[kept] for column in columns], values[kept]
        x = self.from_sorted(columns, values, self.axes, self.group)
        x.repeats, x.read_seconds, x.read_options = self.repeats, self.read_seconds, self.read_options
        return x

    def require_finite(self) -> None:
        """Refuse NaN and infinity, naming the first such entry."""
        first = []
        for span in threads.spans(len(self.values), _PIECE):
            if not (good := np.isfinite(self.values[span])).all():
                row = span.start + good.argmin()
                first = [([int(column[row]) for column in self.columns], float(self.values[row]))]
                break
        if found := [entry for part in self.group.allgather(first) for entry in part]:
            raise not_finite(self, *min(found))

    def sum(self) -> float:
        """The sum of the entries.

        >>> x.sum()
        27.0
        """
        with np.errstate(over="ignore", invalid="ignore"):
            return self.group.sum(float(self.values.sum()))

    def norm(self) -> float:
        """The Frobenius norm.

        >>> dtn.SparseTensor([[0, 0], [1, 1]], [3, 4]).norm()
        5.0
        """
        values = self.coded_values
        mine = math.hypot(*(length(values[span]) for span in threads.spans(len(values), _PIECE)))
        return math.hypot(*self.group.concatenate(np.array([mine])).tolist())

    def to_dense(self) -> Array:
        """The whole array, on every process; refused if it cannot fit in memory.

        >>> x.to_dense()[0, :, 1]  # the beach in July
        array([6., 0., 3.])
        """
        memory.require(self.group, 16 * math.prod(self.shape), f"a dense array of shape {self.shape}")
        dense = np.zeros(self.shape)
        dense[tuple(self.columns)] = self.values
        return self.group.sum(dense)


def _checked(coords: Any, values: Any, shape: Sequence[int] | None) -> tuple[Array, Array, tuple[Axis, ...]]:
    if shape is None:
        if not real_array(coords, "coords").size:
            raise InputError("a tensor with no entries needs a shape")
        coords = position_array(coords, None)
        axes = plain_axes([int(column.max()) + 1 for column in coords.T])
    else:
        if np.ndim(shape) != 1:
            raise InputError(f"the shape must be a sequence of sizes, not {shape!r}")
        axes = plain_axes(shape)
        coords = position_array(coords, tuple(axis.size for axis in axes))
    numbers = real_array(values, "values")
    if np.any(getattr(values, "_mask", False)):
        numbers = np.where(values.mask, np.nan, numbers)
    if numbers.shape not in ((len(coords),), (len(coords), 1)):
        raise InputError(f"{len(coords)} coordinates were given, but values of shape {numbers.shape}")
    return coords, numbers.reshape(-1), axes


def _checksum(coords: Array, values: Array) -> int:
    checksum = 0
    for span in threads.spans(len(values), _PIECE):
        checksum = zlib.crc32(coords[span].tobytes() + values[span].astype(np.float64).tobytes(), checksum)
    return checksum


def _require_one_shape(group: Group, axes: Sequence[Axis]) -> None:
    if len(shapes := sorted(set(group.allgather(tuple(axis.size for axis in axes))))) > 1:
        raise InputError(f"the shape differs between processes: {shapes[0]} and {shapes[1]}")
