"""The values of a function that a fit has paid for, so that none is asked for twice."""

from collections.abc import Callable, Sequence

import numpy as np

from dtn.arrays import Array
from dtn.parallel import memory
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.tensors.function import FunctionTensor

BATCH = 1 << 16  # the most coordinates in one call of the function
MEMORY_SHARE = 0.1  # later values are not kept, since sorting takes a few times the room


class OutOfValues(Exception):
    """A request would pass the budget. It is raised on every process, and nothing has been computed."""


class Packing:
    """Coordinates as rows of 64-bit words, with as many bits for each mode as its size needs."""

    def __init__(self, shape: Sequence[int]) -> None:
        words, shifts, word, used = [], [], 0, 0
        bits = [(size - 1).bit_length() for size in shape]
        for needed in bits:
            if used + needed > 63:
                word, used = word + 1, 0
            words.append(word)
            shifts.append(used)
            used += needed
        self.words, self.shifts = np.array(words), np.array(shifts)
        self.masks = np.array([(1 << needed) - 1 for needed in bits])
        self.firsts = np.flatnonzero(np.diff(words, prepend=-1))

    def packed(self, coords: Array) -> Array:
        return np.ascontiguousarray(np.add.reduceat(coords << self.shifts, self.firsts, axis=1))

    def unpacked(self, words: Array) -> Array:
        coords = words.take(self.words, axis=1)
        coords >>= self.shifts
        coords &= self.masks
        return coords


def _sortable(words: Array) -> Array:
    """One item for each row."""
    return words[:, 0] if words.shape[1] == 1 else words.view(f"S{8 * words.shape[1]}")[:, 0]


class _Table:
    """Values by key, in sorted runs, each at least four times as long as the next."""

    def __init__(self) -> None:
        self.runs: list[tuple[Array, Array]] = []

    def get(self, keys: Array) -> Array:
        """NaN where a key is absent."""
        values = np.full(len(keys), np.nan)
        for held, known in self.runs:
            rows = np.minimum(held.searchsorted(keys), len(held) - 1)
            found = held[rows] == keys
            values[found] = known[rows[found]]
        return values

    def add(self, keys: Array, values: Array) -> None:
        while self.runs and len(self.runs[-1][0]) < max(4 * len(keys), 1024):
            held, known = self.runs.pop()
            keys, values = np.concatenate([held, keys]), np.concatenate([known, values])
        if len(keys):
            order = keys.argsort(kind="stable")
            self.runs.append((keys[order], values[order]))


class ValueCache:
    """Each value is kept by the process that its position hashes to. Every process makes every call.

    `evaluations` counts the values that were computed, here or by the run that `restore` takes up.
    `used` counts those that this run has asked for, and never passes `budget`. A resumed run steers by
    it, and so repeats the earlier one's choices. `after_batch` is called when values have been computed.
    """

    def __init__(self, x: FunctionTensor, budget: int | None = None) -> None:
        self.x, self.group, self.budget = x, x.group, budget
        self.evaluations = self.used = 0
        self.after_batch: Callable[[], object] = lambda: None
        self.packing = Packing(x.shape)
        self._used, self._restored = _Table(), _Table()
        room = MEMORY_SHARE * self.group.min(memory.allowance(self.group)) * self.group.size
        self._most_kept = room / (8 + 8 * len(self.packing.firsts))

    @property
    def left(self) -> float:
        return np.inf if self.budget is None else self.budget - self.used

    def at(self, coords: Array, spare: int = 0) -> Array:
        """The values at (count, order) positions; each process may ask for different ones.

        The request must leave `spare` values of the budget.
        """
        words = self.packing.packed(coords)
        if self.group.size == 1:
            return self._owned(words, spare)
        route = self._to_owners(words)
        return route.back(self._owned(route.send(words), spare))

    def at_shared(self, coords: Array, spare: int = 0) -> Array:
        """The values at positions that every process passes alike."""
        return self.group.concatenate(self.at(coords[self.group.span(len(coords))], spare))

    def _to_owners(self, words: Array) -> Route:
        return Route(self.group, part_of(fingerprints(list(words.T)), self.group.size))

    def _owned(self, words: Array, spare: int) -> Array:
        keys, firsts, inverse = np.unique(_sortable(words), return_index=True, return_inverse=True)
        values = self._used.get(keys)
        new = np.flatnonzero(np.isnan(values))
        if (count := self.group.sum(len(new))) > max(0, self.left - spare):
            raise OutOfValues
        self.used += count
        if self._restored.runs:
            values[new] = self._restored.get(keys[new])
            found = ~np.isnan(values[new])
            self._used.add(keys[new[found]], values[new[found]])
            new = new[~found]
        counts = self.group.counts(len(new))
        for start in range(0, counts.max(), BATCH):
            batch, sizes = new[start : start + BATCH], np.clip(counts - start, 0, BATCH)
            values[batch] = self._computed(words[firsts[batch]], sizes[: self.group.process].sum())
            if self.evaluations < self._most_kept:
                self._used.add(keys[batch], values[batch])
            self.evaluations += int(sizes.sum())
            self.after_batch()
        return values[inverse]

    def _computed(self, words: Array, first: int) -> Array:
        """The positions are dealt out in turn, from `first`: a hash shares a small batch unevenly."""
        if self.group.size == 1:
            return self.x.values_at(self.packing.unpacked(words))
        route = Route(self.group, (first + np.arange(len(words))) % self.group.size)
        coords = self.packing.unpacked(route.send(words))
        with self.group.agreed():
            values = self.x.values_at(coords)
        return route.back(values)

    def contents(self) -> tuple[Array, Array]:
        """This process's packed positions and their values. Not collective."""
        runs = [*self._used.runs, *self._restored.runs]
        if not runs:
            return np.zeros((0, len(self.packing.firsts)), np.int64), np.zeros(0)
        keys, firsts = np.unique(np.concatenate([keys for keys, _ in runs]), return_index=True)
        values = np.concatenate([known for _, known in runs])
        return keys.view(np.int64).reshape(len(keys), -1), values[firsts]

    def use_restored(self) -> None:
        """For a run that goes on from its last sweep, and so will not ask for the earlier values again."""
        self._used, self._restored, self.used = self._restored, _Table(), self.evaluations

    def restore(self, words: Array, values: Array) -> None:
        """Take in what `contents` gave, in any shares, before anything is asked for."""
        route = self._to_owners(words)
        self._restored.add(_sortable(np.ascontiguousarray(route.send(words))), route.send(values))
        self.evaluations += self.group.sum(len(values))


class CachedFunction(FunctionTensor):
    """A function as one fit sees it."""

    def __init__(self, x: FunctionTensor, budget: int | None) -> None:
        self.f, self.axes, self.group = x.f, x.axes, x.group
        self.cache = ValueCache(x, budget)

    def fetched(self, coords: Array) -> Array:
        return self.cache.at(coords)
