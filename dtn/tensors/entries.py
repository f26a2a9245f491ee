"""Entries as they stream in. Repeats are combined on the way, so memory follows the nonzeros."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from dtn.arrays import Array
from dtn.errors import unknown
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.tensors.ordering import ascends, run_starts, sorting_order, take

REPEATS = ("sum", "mean", "last")
LOOSE_ENTRIES = 1 << 21  # held before repeats are first looked for


def position_type(size: int) -> type:
    return np.uint32 if size <= 2**32 else np.int64


class Entries:
    """One process's entries, in arrays that may be longer than `count`.

    `repeats` is one of REPEATS, or None to keep what gives both the sum and the mean.

    `notes` holds what combining needs besides a value. For "last", it is the number of the batch
    that each entry came in. For means, it is made at the first repeat, and counts the numbers summed
    in each entry; it is negative if NaN came too, which spoils a sum but not an average of known values.
    """

    def __init__(self, order: int, repeats: str | None) -> None:
        if repeats is not None and repeats not in REPEATS:
            raise unknown("way to combine repeats", repeats, REPEATS)
        self.repeats = repeats
        self.columns: list[Array] = [np.empty(0, np.uint32) for _ in range(order)]
        self.values: Array = np.empty(0)
        self.notes: Array | None = np.empty(0, np.int64) if repeats == "last" else None
        self.count = 0
        self.added = 0
        self.tidy = True  # in order, with no repeats
        self._limit = LOOSE_ENTRIES

    def reserve(self, capacity: int) -> None:
        """Make room for so many entries. Room that is never written to takes no memory."""
        if capacity > len(self.values):
            self._replace(lambda array: _lengthened(array[: self.count], capacity, array.dtype))

    def trim(self) -> None:
        """After this the arrays hold exactly the entries."""
        self._replace(lambda array: array[: self.count])

    def _replace(self, change: Callable[[Array], Array]) -> None:
        """Change one array at a time, so that only one is ever held twice."""
        for mode in range(len(self.columns)):
            self.columns[mode] = change(self.columns[mode])
        self.values = change(self.values)
        if self.notes is not None:
            self.notes = change(self.notes)

    def add(self, columns: Sequence[Array], values: Array, batch: int = 0) -> None:
        """Copy in entries with nonnegative positions. `batch` orders them among all processes' entries."""
        start, stop = self.count, self.count + len(values)
        if stop > len(self.values):
            self.reserve(max(stop, 2 * len(self.values), self._limit * 5 // 4 if start else 0))
        for mode, column in enumerate(columns):
            if column.itemsize > self.columns[mode].itemsize and int(column.max(initial=0)) >= 2**32:
                self.columns[mode] = _lengthened(self.columns[mode][:start], len(self.values), np.int64)
            self.columns[mode][start:stop] = column
        self.values[start:stop] = values
        if self.notes is not None:
            self.notes[start:stop] = batch if self.repeats == "last" else 1
        self.count, self.added = stop, self.added + len(values)
        self.tidy = self.tidy and ascends([column[max(0, start - 1) : stop] for column in self.columns])

    def combine_if_due(self) -> None:
        if not self.tidy and self.count >= self._limit:
            before = self.count
            self._combine()
            # Where repeats are rare, sorting often would gain little memory.
            self._limit = max(self._limit, self.count * (2 if self.count < 0.75 * before else 8))

    def _combine(self) -> None:
        self.trim()
        grid = [int(column.max(initial=0)) + 1 for column in self.columns]
        self._combine_in_grid(grid) if math.prod(grid) <= self.count else self._combine_by_sorting()
        self.count, self.tidy = len(self.values), True

    def _combine_in_grid(self, grid: list[int]) -> None:
        """There are few enough cells to mark those in use."""
        cells = np.zeros(self.count, np.int64)
        for span in threads.spans(self.count, 1 << 16):
            for column, size in zip(self.columns, grid, strict=True):
                cells[span] *= size
                cells[span] += column[span]
        used = np.zeros(math.prod(grid), bool)
        used[cells] = True
        distinct = np.unravel_index(np.flatnonzero(used), grid)
        self.columns = [new.astype(old.dtype) for new, old in zip(distinct, self.columns, strict=True)]
        places = cells if used.all() else take(np.cumsum(used) - 1, cells)
        self.values, self.notes = self._merged(self.values, self.notes, places)

    def _combine_by_sorting(self) -> None:
        self._replace(partial(take, rows=sorting_order(self.columns)))
        first = run_starts(self.columns)
        if first.all():
            return
        repeated = ~(first & np.append(first[1:], True))
        notes = None if self.notes is None else self.notes[repeated]
        values, notes = self._merged(self.values[repeated], notes, np.cumsum(first[repeated]) - 1)
        self._replace(lambda array: array[first])
        repeated = repeated[first]
        self.values[repeated] = values
        if notes is not None:
            self.notes = np.ones(len(self.values), np.int64) if self.notes is None else self.notes
            self.notes[repeated] = notes

    def _merged(self, values: Array, notes: Array | None, places: Array) -> tuple[Array, Array | None]:
        """One value and note for each place."""
        if self.repeats == "last" and notes is not None:
            return _latest(values, notes, places)
        if self.repeats == "sum" or (notes is None and places.max() + 1 == len(places)):
            return np.bincount(places, values), None
        return _tallied(values, notes, places)

    def settle(self, group: Group) -> None:
        """Sort, and combine repeats across processes. Every process makes this call."""
        self.trim()
        if group.size > 1 and not self._disjoint(group):
            if group.any(self.notes is not None) and self.notes is None:
                self.notes = np.ones(self.count, np.int64)
            owners = np.empty(self.count, np.int32)
            for span in threads.spans(self.count, 1 << 16):
                owners[span] = part_of(fingerprints([column[span] for column in self.columns]), group.size)
            self._replace(Route(group, owners).send)
            self.count, self.tidy = len(self.values), False
        if not self.tidy:
            self._combine()

    def _disjoint(self, group: Group) -> bool:
        """Whether the processes hold consecutive stretches of one ascending list."""
        ends = [[int(column[at]) for column in self.columns] for at in (0, -1)] if self.count else []
        if group.any(not self.tidy):
            return False
        held = [pair for pair in group.allgather(ends) if pair]
        return all(earlier[1] < later[0] for earlier, later in pairwise(held))

    def results(self, group: Group) -> tuple[Array, Array | None]:
        """The settled values, and their means where those differ. Every process makes this call."""
        if self.repeats in ("sum", "last") or not group.any(self.notes is not None):
            return self.values, None
        notes = np.ones(self.count, np.int64) if self.notes is None else self.notes
        means = self.values / np.abs(notes)
        if self.repeats == "mean" and not group.any((notes < 0).any()):
            return means, None
        return np.where(notes < 0, np.nan, means if self.repeats == "mean" else self.values), means


def _lengthened(array: Array, length: int, dtype: DTypeLike) -> Array:
    longer = np.empty(length, dtype)
    longer[: len(array)] = array
    return longer


def _latest(values: Array, batches: Array, places: Array) -> tuple[Array, Array]:
    """For each place, the last value of the latest batch, and that batch."""
    latest, last = (np.zeros(places.max() + 1, np.int64) for _ in range(2))
    np.maximum.at(latest, places, batches)
    rows = np.flatnonzero(batches == latest[places])
    np.maximum.at(last, places[rows], rows)
    return values[last], latest


def _tallied(values: Array, notes: Array | None, places: Array) -> tuple[Array, Array]:
    """For each place, the sum of the numbers, and its note."""
    nan = np.isnan(values)
    spoilt = places[nan if notes is None else nan | (notes < 0)]
    values[nan] = 0
    sums = np.bincount(places, values)
    counts = np.bincount(places, None if notes is None else np.abs(notes)).astype(np.int64, copy=False)
    np.subtract.at(counts, places[nan], 1)
    counts[spoilt] *= -1
    only_nan = spoilt[counts[spoilt] == 0]
    sums[only_nan], counts[only_nan] = np.nan, 1
    return sums, counts
