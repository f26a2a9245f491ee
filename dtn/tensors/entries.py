"""Entries as they stream in. Repeats are combined on the way, so memory follows the nonzeros."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from dtn.arrays import Array
from dtn.errors import unknown
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.tensors.ordering import ascends, run_starts, sorting_order, take

REPEATS = ("sum", "mean", "last")
LOOSE_ENTRIES = 1 << 22  # held before repeats are first looked for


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

    def _arrays(self) -> list[Array]:
        return [*self.columns, self.values, *([] if self.notes is None else [self.notes])]

    def reserve(self, capacity: int) -> None:
        """Make room for so many entries. Room that is never written to takes no memory."""
        if capacity > len(self.values):
            self._replace(lambda array: _lengthened(array[: self.count], capacity, array.dtype))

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
            self.reserve(max(stop, 2 * len(self.values)))
        for mode, column in enumerate(columns):
            held = self.columns[mode]
            if not np.can_cast(column.dtype, held.dtype) and int(column.max(initial=0)) >= 2**32:
                self.columns[mode] = _lengthened(held[:start], len(held), np.dtype(np.int64))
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
            self._limit = max(self._limit, self.count * (2 if self.count < 0.75 * before else 4))

    def trim(self) -> None:
        """Give back the spare room, after which the arrays hold exactly the entries."""
        for array in self._arrays():
            if len(array) != self.count:
                array.resize(self.count, refcheck=False)

    def _combine(self) -> None:
        self.trim()
        order = sorting_order(self.columns)
        self._replace(lambda array: take(array, order))
        order = np.empty(0)
        self.tidy = True
        differs = run_starts(self.columns)
        if differs.all():
            return
        starts = np.flatnonzero(differs)
        for mode in range(len(self.columns)):
            self.columns[mode] = self.columns[mode][starts]
        self.count = len(starts)
        with np.errstate(over="ignore", invalid="ignore"):  # a fit refuses what is not finite, by name
            if self.repeats == "sum":
                self.values = np.add.reduceat(self.values, starts)
            elif self.repeats == "last" and self.notes is not None:
                self.values, self.notes = _latest(self.values, self.notes, starts)
            else:
                self.values, self.notes = _tallied(self.values, self.notes, starts)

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


def _lengthened(array: Array, length: int, dtype: np.dtype) -> Array:
    longer = np.empty(length, dtype)
    longer[: len(array)] = array
    return longer


def _latest(values: Array, batches: Array, starts: Array) -> tuple[Array, Array]:
    """The last value of the latest batch in each run, and that batch."""
    latest = np.maximum.reduceat(batches, starts)
    rows = np.flatnonzero(batches == np.repeat(latest, np.diff(starts, append=len(values))))
    return values[rows[np.searchsorted(rows, np.append(starts[1:], len(values))) - 1]], latest


def _tallied(values: Array, notes: Array | None, starts: Array) -> tuple[Array, Array]:
    """The sum of the numbers in each run, and its note."""
    nan = np.isnan(values)
    values[nan] = 0
    counts = np.add.reduceat(~nan if notes is None else np.abs(notes) * ~nan, starts, dtype=np.int64)
    spoilt = np.logical_or.reduceat(nan if notes is None else nan | (notes < 0), starts)
    sums = np.add.reduceat(values, starts)
    counts[spoilt] *= -1
    sums[counts == 0] = np.nan
    counts[counts == 0] = 1
    return sums, counts
