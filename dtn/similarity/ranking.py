"""The best candidates found so far, for each of many queries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.similarity.embedding import Vectors
from dtn.similarity.measures import Measure, chosen_merits

# Merits that agree in this many bits are tied, and the smaller key wins. Rounding errors, which differ
# with the number of processes, then decide nothing.
_TIE_BITS = 40


class Block(NamedTuple):
    """Live candidates."""

    keys: Array
    vectors: Vectors


class Found(NamedTuple):
    """Candidates, each with the number of its query. A grade is a merit, rounded."""

    queries: Array
    keys: Array
    merits: Array
    grades: Array

    def at(self, index: Array) -> "Found":
        return Found(*(array[index] for array in self))

    def best(self, count: int) -> "Found":
        """The `count` best for each query: ordered by query, and then best first."""
        order = _order(self)
        return self.at(order[places(self.queries[order]) < count])

    @classmethod
    def none(cls, key_length: int) -> "Found":
        return cls(np.zeros(0, np.int64), np.zeros((0, key_length), np.int64), np.zeros(0), np.zeros(0))

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _small_merits(measure: Measure, norms: Array) -> Array:
    """For queries with these norms, the merit under which a rounding error no longer shrinks with it."""
    return norms**measure.degree / 64


def _grades(merits: Array, small: Array) -> Array:
    """The merits, rounded so that those that are tied are equal."""
    shift = _TIE_BITS - np.frexp(np.maximum(np.abs(merits), small))[1]
    return np.ldexp(np.rint(np.ldexp(merits, shift)), -shift)


def _least_tied(merits: Array, small: Array) -> Array:
    """Nothing under these can be tied with the merits."""
    return merits - np.maximum(np.abs(merits), small) * 2.0 ** (2 - _TIE_BITS)


class Ranking:
    """The `count` best for each query. No candidate with a merit under `bar[query]` can be one of them."""

    def __init__(self, queries: Vectors, measure: Measure, count: int, key_length: int) -> None:
        self.queries = queries
        self.measure = measure
        self.count = count
        self.bar = np.full(len(queries.norms), -np.inf)
        self._small = _small_merits(measure, queries.norms)
        self._last_grade = self.bar.copy()
        self._last_position = np.zeros(len(self.bar), np.int64)
        self._found = [Found.none(key_length)]
        self._waiting = 0

    def raise_bar(self, queries: Array, reached: Array) -> None:
        """Take note that `count` candidates reach these merits."""
        self.bar[queries] = np.maximum(self.bar[queries], _least_tied(reached, self._small[queries]))

    def offer(self, block: Block, queries: Array, rows: Array) -> None:
        """Score row `rows[k]` of the block for query `queries[k]`. No pair may be offered twice."""
        merits = chosen_merits(self.measure, self.queries, block.vectors, queries, rows)
        found = Found(queries, block.keys[rows], merits, _grades(merits, self._small[queries]))
        last, early = self._last_grade[queries], found.keys[:, 0] <= self._last_position[queries]
        self.add(found.at(np.flatnonzero((found.grades > last) | ((found.grades == last) & early))))

    def add(self, found: Found) -> None:
        self._found.append(found)
        self._waiting += len(found.queries)
        if 2 * self._waiting >= len(self.bar) * self.count:
            self.best()

    def best(self) -> Found:
        """Ordered by query, and then best first."""
        if self._waiting:
            found = Found.joined(self._found).best(self.count)
            last = found.at(np.flatnonzero(places(found.queries) == self.count - 1))
            self._last_grade[last.queries], self._last_position[last.queries] = last.grades, last.keys[:, 0]
            self.raise_bar(last.queries, last.merits)
            self._found, self._waiting = [found], 0
        return self._found[0]


def _order(found: Found) -> Array:
    # NumPy sorts complex numbers by their real and then their imaginary part, and much faster than lexsort.
    standing = found.queries - 1j * found.grades
    order = np.argsort(standing, kind="stable")
    ordered = standing[order]
    if (ordered[1:] == ordered[:-1]).any():
        return np.lexsort((*found.keys.T[::-1], standing))
    return order


def best_in_table(
    merits: Array, allowed: Array, keys: Array, measure: Measure, query_norms: Array, count: int
) -> Found:
    """The `count` best `allowed` candidates in each row of (queries, keys) merits. The keys must ascend."""
    count = min(count, len(keys))
    small = _small_merits(measure, query_norms)
    last = np.sort(np.where(allowed, merits, -np.inf))[:, -count]
    contending = allowed & (merits >= _least_tied(last, small)[:, None])
    # In sparse data, most candidates can be tied at zero. Only the first few of those can win.
    for query in np.flatnonzero(contending.sum(axis=1) > 2 * count):
        contending[query, np.flatnonzero(contending[query] & (merits[query] == last[query]))[count:]] = False
    queries, places = np.nonzero(contending)
    merits = merits[queries, places]
    return Found(queries, keys[places], merits, _grades(merits, small[queries])).best(count)


def padded(found: Found, count: int) -> tuple[Array, Array]:
    """(count, most found, key length) keys and their merits, from candidates in the order of `Found.best`.

    A query that has fewer than another gets keys of -1 and merits of minus infinity.
    """
    place = places(found.queries)
    shape = count, place.max(initial=-1) + 1
    keys, merits = np.full((*shape, found.keys.shape[1]), -1), np.full(shape, -np.inf)
    keys[found.queries, place] = found.keys
    merits[found.queries, place] = found.merits
    # Tied merits may differ in their last bits, in either direction.
    return keys, np.minimum.accumulate(merits, axis=1)


def places(queries: Array) -> Array:
    """For ascending query numbers, how many equal ones come before each."""
    counts = np.bincount(queries)
    return np.arange(len(queries)) - (np.cumsum(counts) - counts)[queries]
