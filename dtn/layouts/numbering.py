"""From the positions and the values that a process's nonzeros have, to consecutive ids."""

from functools import cached_property
from typing import Any

import numpy as np

from dtn.arrays import Array, without_repeats
from dtn.kernels import columns as kernels
from dtn.kernels.sizes import at_least, fits_16_bits
from dtn.tensors.coded import Coded
from dtn.tensors.sparse import SparseTensor

# From this many nonzeros in the whole tensor, smaller types are worth compiling more kernels for.
LARGE = 1 << 21


def tallied(keys: Array, count: int) -> Array:
    """`np.bincount`, without its 64-bit copy of the keys."""
    counts = np.zeros(count, np.int64)
    kernels.tally(keys, counts)
    return counts


def _table_pays(size: int, column: Array) -> bool:
    return size <= 8 * len(column) + 1024


def distinct(column: Array) -> Array:
    """The ascending int64 positions that occur."""
    size = int(column.max(initial=0)) + 1
    if not _table_pays(size, column):
        return without_repeats(np.sort(column)).astype(np.int64)
    seen = np.zeros(size, bool)
    kernels.flag(column, seen)
    return np.flatnonzero(seen)


class Numbering:
    """Id k stands for `positions[k]`. The positions are distinct, in any order."""

    def __init__(self, positions: Array) -> None:
        self.positions = positions

    @cached_property
    def _first(self) -> int | None:
        """The first position, if the others follow it without a gap."""
        return int(self.positions[:1].sum()) if (np.diff(self.positions) == 1).all() else None

    @cached_property
    def _slots(self) -> Array:
        slots = np.full(4 << len(self.positions).bit_length(), kernels.ABSENT, np.uint32)
        kernels.fill_slots(self.positions, slots)
        return slots

    @cached_property
    def _table(self) -> Array | None:
        """The id of every position up to the last and one beyond, unless the hash table is much smaller."""
        size = int(self.positions.max()) + 2
        if size > 16 * len(self.positions):
            return None
        table = np.full(size, kernels.ABSENT, np.uint32)
        table[self.positions] = np.arange(len(self.positions))
        return table

    def find(self, wanted: Array) -> Array:
        """The uint32 id of each wanted position, or `kernels.columns.ABSENT`."""
        ids = np.empty(len(wanted), np.uint32)
        if self._first is not None:
            kernels.find_in_range(self._first, len(self.positions), wanted, ids)
        elif self._table is not None:
            self._table.take(wanted, out=ids, mode="clip")
        else:
            kernels.find_in_slots(self.positions, self._slots, wanted, ids)
        return ids

    def ids(self, column: Array, kind: Any) -> Array:
        """The ids of a column that holds no other positions. It is the column itself if they are equal."""
        if self._first == 0:
            return column.astype(kind, copy=False)
        size = int(self.positions.max()) + 1
        if not _table_pays(size, column):
            return self.find(column).astype(kind, copy=False)
        table, ids = np.empty(size, kind), np.empty(len(column), kind)
        table[self.positions] = np.arange(len(self.positions))
        kernels.recode(column, table, ids)
        return ids


def id_type(rows: int, nnz: int) -> type:
    return np.uint16 if fits_16_bits(rows) and at_least(nnz, 16 * LARGE) else np.uint32


def numbered(column: Array, nnz: int) -> Coded:
    """The column as places among its ascending positions. `nnz` counts the whole tensor's entries."""
    positions = distinct(column)
    return Coded(
        Numbering(positions).ids(column, id_type(len(positions), nnz)), positions.astype(column.dtype)
    )


def touched_by(column: Coded) -> Array:
    """The ascending int64 positions of a numbered column."""
    return column.table.astype(np.int64)


def encoded(values: Coded, nnz: int) -> Coded:
    """Counts and ratings have few distinct values, which get 16-bit codes."""
    if at_least(nnz, LARGE) and len(values) and not len(values.table):
        table, codes = np.empty(1 << 16, np.uint64), np.empty(len(values), np.uint16)
        used = kernels.encode(values.codes.view(np.uint64), np.full(1 << 18, -1, np.int32), table, codes)
        if used >= 0 and fits_16_bits(used):
            return Coded(codes, table[:used].view(np.float64))
    return values


def numbered_column(x: SparseTensor, mode: int) -> Coded:
    """The tensor keeps this in place of its own column, so that the nonzeros are not held twice."""
    if not len(x.coded_columns[mode].table):
        x.coded_columns[mode] = numbered(x.coded_columns[mode][:], x.nnz)
    return x.coded_columns[mode]
