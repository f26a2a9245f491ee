"""Drawing rows of one core, which is split over processes. Every process makes every call.

A draw first picks a process by that process's total, and is then finished by that process.
"""

from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.kernels import draws
from dtn.networks.core import Core
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route

SEARCHES = 2048  # that go down the running sums together


class Drawn(NamedTuple):
    """Draw t is row `rows[t]` of `matrix`, and of `positions`."""

    matrix: Array
    positions: Array
    rows: Array


def _returned(route: Route, owners: Array, core: Core, rows: Array) -> Drawn:
    """Answer the draws that came by a route. Heavy rows are drawn again and again, but travel once."""
    assert core.positions is not None
    group, held = route.group, max(1, len(core.positions))
    askers = np.repeat(np.arange(group.size), route.arriving)
    distinct, slots = np.unique(askers * held + rows.astype(np.int64), return_inverse=True)
    counts = np.bincount(distinct // held, minlength=group.size)
    arriving = group.transpose(counts)
    matrix, positions = (
        group.exchange(a[distinct % held], counts, arriving) for a in (core.matrix, core.positions)
    )
    places = route.back((slots - (np.cumsum(counts) - counts)[askers]).astype(np.uint32))
    return Drawn(matrix, positions, (places + (np.cumsum(arriving) - arriving)[owners]).astype(np.uint64))


class ColumnSums:
    """Draws rows in proportion to their squares in one column, from running sums."""

    def __init__(self, core: Core, group: Group) -> None:
        self.matrix, self.group = core.matrix if core.matrix.flags.c_contiguous else core.padded, group
        totals = np.zeros(core.matrix.shape[1])
        self.sums = np.empty((len(totals), max(1, -(-len(self.matrix) // draws.BLOCK))))
        draws.running_squares(self.matrix, totals, self.sums)
        self.totals = totals
        self.before = np.ascontiguousarray(np.cumsum(group.concatenate(totals[None]), axis=0).T)

    @classmethod
    def of(cls, core: Core, group: Group) -> "ColumnSums":
        return core.derived("column sums", lambda: cls(core, group))

    def _local(self, columns: Array, uniforms: Array) -> Array:
        targets, rows = uniforms * self.totals[columns], np.empty(len(columns), np.uint64)

        def search(span: slice) -> None:
            for part in threads.spans(span.stop - span.start, SEARCHES):
                draws.draw_by_column(
                    self.matrix, self.sums, columns[span][part], targets[span][part], rows[span][part]
                )

        threads.each(search, threads.shares(len(columns), SEARCHES))
        return rows

    def draw(self, core: Core, columns: Array, rng: np.random.Generator) -> Drawn:
        """One row for each of the uint64 `columns`."""
        assert core.positions is not None
        if self.group.size == 1:
            return Drawn(self.matrix, core.positions, self._local(columns, rng.random(len(columns))))
        shares = self.before / np.maximum(self.before[:, -1:], 1e-300) + np.arange(len(self.before))[:, None]
        passed = np.searchsorted(shares.ravel(), columns + rng.random(len(columns)) * (1 - 1e-12), "right")
        route = Route(self.group, owners := passed - columns.astype(np.int64) * self.group.size)
        asked = route.send(columns.astype(np.uint32)).astype(np.uint64)
        return _returned(route, owners, core, self._local(asked, rng.random(len(asked))))


class GramTree:
    """Draws rows in proportion to (row . z)^2, in log(rows) steps. Its top levels are the processes."""

    def __init__(self, core: Core, group: Group) -> None:
        matrix, width = core.matrix, core.matrix.shape[1]
        self.group, self.leaf, upper = group, max(8, width), np.triu_indices(width)
        self.grams = np.zeros((max(1, -(-len(matrix) // self.leaf)), len(upper[0])))

        def build(span: slice) -> None:
            rows = np.zeros(((span.stop - span.start) * self.leaf, width))
            held = matrix[span.start * self.leaf : span.stop * self.leaf]
            rows[: len(held)] = held
            leaves = rows.reshape(-1, self.leaf, width)
            self.grams[span] = (leaves.transpose(0, 2, 1) @ leaves)[:, upper[0], upper[1]]

        threads.each(build, threads.spans(len(self.grams), (1 << 17) // self.leaf**2))
        np.cumsum(self.grams, axis=0, out=self.grams)
        self.top = np.cumsum(group.concatenate(self.grams[-1:]), axis=0)

    @classmethod
    def of(cls, core: Core, group: Group) -> "GramTree":
        return core.derived("gram tree", lambda: cls(core, group))

    def _walk(self, grams: Array, vectors: Array, rng: np.random.Generator, leaves: Array | None) -> Array:
        uniforms, drawn = rng.random((2, len(vectors))), np.zeros(len(vectors), np.int64)

        def walk(span: slice) -> None:
            if len(grams) > 1:
                draws.descend(grams, vectors[span], uniforms[0, span], np.empty(grams.shape[1]), drawn[span])
            if leaves is not None:
                draws.scan_leaves(leaves, vectors[span], uniforms[1, span], np.empty(self.leaf), drawn[span])

        threads.each(walk, threads.shares(len(vectors), 256))
        return drawn

    def draw(self, core: Core, vectors: Array, rng: np.random.Generator) -> Drawn:
        """One row for each vector z."""
        assert core.positions is not None
        vectors = np.ascontiguousarray(vectors, np.float64)
        if self.group.size == 1:
            return Drawn(core.padded, core.positions, self._walk(self.grams, vectors, rng, core.padded))
        # A vector with no mass anywhere must still go to a process that has rows.
        last = int(np.argmax(self.top[:, np.cumsum([0, *range(vectors.shape[1], 1, -1)])].sum(axis=1)))
        route = Route(self.group, owners := self._walk(self.top[: last + 1], vectors, rng, None))
        return _returned(route, owners, core, self._walk(self.grams, route.send(vectors), rng, core.padded))
