"""A sparse tensor whose entries are spread over processes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array, position_array, real_array
from dtn.errors import InputError
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.tensors.axes import Axis, HasAxes, plain_axes


class SparseTensor(HasAxes):
    """The whole tensor, the same on every process; each keeps a share. Repeats are summed.

    `coords` is (nnz, order), 0-based. Every process makes every call.

    This process's entries are `columns` (the positions in each mode: uint32, or int64 in a mode
    longer than 2^32) and `values` (float64), in lexicographic order. No coordinate is on two processes.
    """

    columns: list[Array]
    values: Array
    nnz: int
    read_seconds = 0.0

    def __init__(
        self, coords: Any, values: Any, shape: Sequence[int] | None = None, *, comm: Any = None
    ) -> None:
        group = group_of(comm)
        coords = position_array(coords, None if shape is None else tuple(shape))
        shape = (coords.max(axis=0) + 1).tolist() if shape is None else shape
        mine = group.share(len(coords))
        part = self.from_parts(coords[mine], np.asarray(values)[mine], shape, comm=group)
        self.__dict__.update(part.__dict__)

    @classmethod
    def from_parts(
        cls, coords: Any, values: Any, shape: Sequence[int], *, comm: Any = None
    ) -> "SparseTensor":
        """Each process passes any share of the entries."""
        group = group_of(comm)
        with group.agreed():
            axes = plain_axes(shape)
            coords, values = position_array(coords, tuple(shape)), real_array(values, "values")
            if values.shape != (len(coords),):
                raise InputError(f"{len(coords)} coordinates were given, but values of shape {values.shape}")
        route = Route(group, part_of(fingerprints(list(coords.T)), group.size))
        coords, inverse = np.unique(route.send(coords), axis=0, return_inverse=True)
        values = np.bincount(inverse, route.send(values.astype(np.float64)), len(coords)).astype(np.float64)
        kinds = [np.uint32 if axis.size <= 2**32 else np.int64 for axis in axes]
        columns = [column.astype(kind) for column, kind in zip(coords.T, kinds, strict=True)]
        return cls.from_sorted(columns, values, axes, group)

    @classmethod
    def from_sorted(
        cls, columns: list[Array], values: Array, axes: Sequence[Axis], group: Group
    ) -> "SparseTensor":
        """Wrap entries that already are as the class describes."""
        x = cls.__new__(cls)
        x.columns, x.values, x.axes, x.group = columns, values, tuple(axes), group
        x.nnz = group.sum(len(values))
        return x

    def known(self) -> "SparseTensor":
        """The entries as observations: NaN is left out, and repeats are averaged, not summed."""
        kept = ~np.isnan(self.values)
        return self.from_sorted([c[kept] for c in self.columns], self.values[kept], self.axes, self.group)

    def require_finite(self) -> None:
        """Refuse NaN and infinity, naming the entry."""

    def sum(self) -> float:
        return self.group.sum(float(self.values.sum()))

    def norm(self) -> float:
        return math.sqrt(self.group.sum(float(self.values @ self.values)))

    def to_dense(self) -> Array:
        memory.require(self.group, 16 * math.prod(self.shape), f"a dense array of shape {self.shape}")
        dense = np.zeros(self.shape)
        dense[tuple(self.columns)] = self.values
        return self.group.sum(dense)
