"""One core of a network, with its rows split over processes."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.parallel import threads
from dtn.parallel.directory import Directory
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, range_bounds, scattered_owners

T = TypeVar("T")

BLOCK_ENTRIES = 1 << 16  # numbers in a block of rows that stays in cache


def row_blocks(matrix: Array) -> list[slice]:
    """Ranges of its rows that each stay in cache."""
    return threads.spans(len(matrix), max(64, BLOCK_ENTRIES // matrix.shape[1]))


def find(held: Array, wanted: Array) -> tuple[Array, Array]:
    """For each wanted position: a row of the ascending positions `held`, and whether it is that one."""
    if not len(held) or held[-1] - held[0] == len(held) - 1:  # no gaps, so nothing to search or read
        rows = wanted - (held[0] if len(held) else 0)
        found = (rows >= 0) & (rows < len(held))
        return np.where(found, rows, 0), found
    if held[-1] < 32 * len(wanted):  # a table is then cheaper than the searches
        table = np.zeros(held[-1] + 2, np.int64)
        table[held] = np.arange(len(held))
        rows = table.take(wanted, mode="clip")
    elif len(held) > BLOCK_ENTRIES and wanted.ndim == 1:  # searches in order stay in cache
        order, rows = np.argsort(wanted), np.empty(len(wanted), np.int64)
        rows[order] = np.minimum(np.searchsorted(held, wanted[order]), len(held) - 1)
    else:
        rows = np.minimum(np.searchsorted(held, wanted), len(held) - 1)
    return rows, held[rows] == wanted


def owned_positions(size: int, group: Group) -> Array:
    """This process's rows of a core that has one for every position."""

    def owned(span: slice) -> Array:
        positions = np.arange(span.start, span.stop)
        return positions[scattered_owners(positions, group.size) == group.process]

    return (
        np.arange(size) if group.size == 1 else np.concatenate(list(map(owned, threads.spans(size, 1 << 20))))
    )


@dataclass(frozen=True, eq=False)
class Core:
    """`values[k]` is the slice at `positions[k]` of the core's first data mode; other slices are zero.

    The axes of `values` are those of `Network.stored`. `positions` is int64, ascending, and holds this
    process's rows only. A core with no data mode has no positions, and is whole on every process.
    Rows are scattered over the processes, or, if there are `bounds`, dealt out in ascending ranges.
    During a fit they can be elsewhere (see `Factorization.directories`). Every process makes every call.
    """

    values: Array
    positions: Array | None = None
    bounds: Array | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_padded(cls, padded: Array, bond_shape: tuple[int, ...], positions: Array | None) -> "Core":
        """A core that is a view of a matrix from `padded_zeros`. Without positions it has one row."""
        shape = bond_shape if positions is None else (len(padded), *bond_shape)
        core = cls(padded[:, : math.prod(bond_shape)].reshape(shape), positions)
        core._derived["padded"] = padded
        return core

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something computed from the values, kept for as long as the core. A core never changes."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    @property
    def matrix(self) -> Array:
        """The values with one row for each position, or as one row."""
        if self.positions is None:
            return self.values.reshape(1, -1)
        return self.values.reshape(len(self.values), math.prod(self.values.shape[1:]))

    @property
    def padded(self) -> Array:
        """`matrix`, as the kernels want it."""
        return self.derived("padded", lambda: padded_copy(self.matrix))

    def local_gram(self, width: int) -> Array:
        """The float64 Gram matrix of this process's values, taken as rows of `width`."""

        def summed(dtype: Any) -> Array:
            rows = self.values.reshape(-1, width)
            blocks = threads.spans(len(rows), max(4 * width, BLOCK_ENTRIES // width))

            def partial(share: slice) -> Array:
                pieces = (np.asarray(rows[block], dtype) for block in blocks[share])
                with np.errstate(over="ignore", invalid="ignore"):
                    return sum((piece.T @ piece for piece in pieces), np.zeros((width, width)))

            return np.sum(threads.each(partial, threads.shares(len(blocks), 1)), axis=0)

        def make() -> Array:
            gram = summed(self.values.dtype)
            # A float32 core can hold values whose squares float32 cannot.
            is_sound = self.values.dtype != np.float32 or 1e-20 < gram.trace() < math.inf
            return gram if is_sound else summed(np.float64)

        return self.derived("local gram", make)

    def gram(self, group: Group, width: int) -> Array:
        return self.derived(("gram", group), lambda: group.sum(self.local_gram(width)))

    def astype(self, dtype: Any) -> "Core":
        if self.values.dtype == dtype:
            return self
        if self.positions is None or self.bounds is not None:
            return Core(self.values.astype(dtype), self.positions, self.bounds)
        return Core.from_padded(padded_copy(self.matrix, dtype), self.values.shape[1:], self.positions)

    def emptied(self) -> "Core":
        """With no rows, to stand in while its memory goes to the core that replaces it."""
        return self if self.positions is None else Core(self.values[:0].copy(), self.positions[:0])

    def owners(self, positions: Array, group: Group) -> Array:
        if self.bounds is None:
            return scattered_owners(positions, group.size)
        return np.searchsorted(self.bounds, positions, "right")

    def local_rows(self, positions: Array) -> Array:
        """The slices at positions that this process owns. Not collective."""
        assert self.positions is not None
        if not len(self.positions):
            return np.zeros((len(positions), *self.values.shape[1:]), self.values.dtype)
        rows, found = find(self.positions, positions)
        contiguous = isinstance(self.values, np.ndarray) and self.values.flags.c_contiguous
        taken = np.asarray(self.values.take(rows, 0) if contiguous else self.values[rows])
        taken[np.flatnonzero(~found)] = 0
        return taken

    def at(self, positions: Array) -> "Core":
        """The core with rows at just these ascending positions, which this process owns. Not collective."""
        assert self.positions is not None
        if positions is self.positions or np.array_equal(positions, self.positions):
            return self
        padded = padded_zeros(len(positions), self.matrix.shape[1], self.values.dtype)
        rows, found = find(positions, self.positions)
        padded[rows[found], : self.matrix.shape[1]] = self.matrix[found]
        return Core.from_padded(padded, self.values.shape[1:], positions)

    def rows(self, positions: Array, group: Group, directory: Directory | None = None) -> Array:
        """The slices at any positions; each process may ask for different ones."""
        positions = positions.astype(np.int64, copy=False)
        if group.size == 1:
            return self.local_rows(positions)
        distinct, inverse = np.unique(positions, return_inverse=True)
        route = Route(group, directory.owners_of(distinct) if directory else self.owners(distinct, group))
        return route.back(self.local_rows(route.send(distinct)))[inverse]

    def moved(self, group: Group, bounds: Array | None) -> "Core":
        """The same core with its rows dealt out by `bounds`, or scattered."""
        if self.positions is None or group.size == 1:
            return self
        return self.sent(group, Core(self.values, None, bounds).owners(self.positions, group), bounds)

    def sent(self, group: Group, owners: Array, bounds: Array | None = None) -> "Core":
        """The same core with each row on the process that `owners` names."""
        assert self.positions is not None
        positions, values = Route(group, owners).send_together(self.positions, self.values)
        order = np.argsort(positions, kind="stable")
        return Core(values.take(order, axis=0), positions[order], bounds)

    def in_order(self, group: Group) -> "Core":
        """The same core with positions that ascend from each process to the next."""
        if self.positions is None or self.bounds is not None or group.size == 1:
            return self
        return self.moved(group, range_bounds(group, self.positions))

    def gather(self, group: Group) -> "Core":
        """Every row, on every process."""
        if self.positions is None or group.size == 1:
            return self
        ordered = self.in_order(group)
        assert ordered.positions is not None
        return Core(group.concatenate(ordered.values), group.concatenate(ordered.positions))
