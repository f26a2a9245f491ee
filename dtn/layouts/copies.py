"""A process's nonzeros, sorted once for each mode.

The copy rooted at mode n is sorted by modes n, n + 1, ... in cyclic order. It serves mode n's exact
solve, and finds fibers along mode n - 1 by binary search. One stable counting sort by the last mode
turns a copy into the one before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.kernels import columns as kernels
from dtn.kernels.fibers import skip_below
from dtn.kernels.sizes import at_least, fits_16_bits
from dtn.layouts.numbering import Numbering, tallied
from dtn.parallel import threads
from dtn.tensors import ordering
from dtn.tensors.entries import position_type

# From this many nonzeros in the whole tensor, smaller types are worth compiling more kernels for.
LARGE = 1 << 21
LONG_FIBER = 4  # nonzeros, on average, that repay a branch for each fiber


def run_starts(keys: Array, count: int) -> Array:
    """Where each key's run starts once the keys are sorted, and then their number."""
    return np.cumulative_sum(tallied(keys, count), include_initial=True).astype(np.uint64)


def scattered(keys: Array, starts: Array, column: Array) -> Array:
    out = np.empty_like(column)
    kernels.scatter(keys, starts[:-1].copy(), column, out)
    return out


def encoded(values: Array, nnz: int) -> tuple[Array, Array]:
    """Counts and ratings have few distinct values: (16-bit codes, table), or else (values, no table)."""
    if at_least(nnz, LARGE) and len(values):
        table, codes = np.empty(1 << 16, np.uint64), np.empty(len(values), np.uint16)
        used = kernels.encode(values.view(np.uint64), np.full(1 << 18, -1, np.int32), table, codes)
        if used >= 0 and fits_16_bits(used):
            return codes, table[:used].view(np.float64)
    return values, np.zeros(0)


class Fibers(NamedTuple):
    """Runs of a copy's nonzeros that differ only in its last mode. `ids` holds their middle modes.

    Root i has the fibers from `starts[i]` to `starts[i + 1]`, and fiber f the nonzeros from `bounds[f]` on.
    """

    starts: Array
    ids: tuple[Array, ...]
    bounds: Array


@dataclass(frozen=True, eq=False)
class Copy:
    """Root id i has the nonzeros from `starts[i]` to `starts[i + 1]`; `ids` holds their other modes.

    An id is a place in `touched[mode]`, the positions that these nonzeros use.
    """

    modes: list[int]
    numberings: Sequence[Numbering]
    starts: Array
    ids: tuple[Array, ...]
    values: Array
    table: Array

    @property
    def touched(self) -> list[Array]:
        return [numbering.positions for numbering in self.numberings]

    def decoded(self, at: slice | Array) -> Array:
        return self.table[self.values[at]] if len(self.table) else self.values[at]

    @cached_property
    def long_fibers(self) -> Fibers | None:
        count, middle = len(self.values), self.ids[:-1]
        if not at_least(count, LARGE) or not middle:
            return None
        at = np.arange(1, count, 1 + count // 4099)
        if np.any([ids[at] != ids[at - 1] for ids in middle], axis=0).sum() * LONG_FIBER > len(at):
            return None
        first = np.zeros(count + 1, bool)
        first[self.starts] = True
        for ids, span in product(middle, threads.spans(count - 1, 1 << 17)):
            first[1:][span] |= ids[1:][span] != ids[span]
        bounds = np.flatnonzero(first)
        starts = np.searchsorted(bounds, self.starts.view(np.int64)).view(np.uint64)
        return Fibers(starts, tuple(ids[bounds[:-1]] for ids in middle), bounds.view(np.uint64))

    def pieces(self, most: int) -> list[tuple[slice, Array]]:
        """Runs of at most so many nonzeros, as (roots, their starts). A root can be in several."""
        pieces = []
        for span in threads.spans(len(self.values), most) if len(self.values) else []:
            first, last = np.searchsorted(
                self.starts, np.array([span.start, span.stop - 1], np.uint64), "right"
            )
            starts = self.starts[first - 1 : last + 1].clip(np.uint64(span.start), np.uint64(span.stop))
            pieces.append((slice(int(first) - 1, int(last)), starts))
        return pieces

    def locate(self, positions: dict[int, Array]) -> tuple[Array, Array, Array]:
        """For positions in each of the copy's first modes: (the ones that have nonzeros, lows, highs)."""
        modes, ids = self.modes[: len(positions)], dict[int, Array]()
        found = None
        # The mode with the fewest rows here rules out the most, so it goes first.
        for mode in sorted(modes, key=lambda mode: len(self.numberings[mode].positions)):
            column = np.ascontiguousarray(positions[mode])
            ids[mode] = self.numberings[mode].find(column if found is None else column.take(found))
            present = np.flatnonzero(ids[mode] != kernels.ABSENT)
            found = present if found is None else found.take(present)
            ids = {mode: each.take(present) for mode, each in ids.items()}
        assert found is not None
        roots, *keys = (ids[mode].astype(np.int64) for mode in modes)
        lows, highs = self.starts[roots].astype(np.int64), self.starts[roots + 1].astype(np.int64)

        def search(span: slice) -> None:
            for ids, key in zip(self.ids, keys, strict=False):
                narrow(ids, key[span], key[span], lows[span], highs[span])

        threads.each(search, threads.shares(len(found), 2048))
        hit = highs > lows
        return found[hit], lows[hit], highs[hit]


def narrow(ids: Array, least: Array, most: Array, lows: Array, highs: Array) -> None:
    """Cut each range, in which `ids` ascends, to its entries from `least` to `most`, in place."""
    skip_below(ids, least, lows, highs)
    ends, near = lows.copy(), np.minimum(lows + 31, highs)  # most runs end in the next cache lines
    skip_below(ids, most + 1, ends, near)
    far = np.flatnonzero((ends == near) & (near < highs))
    rest = ends[far]
    skip_below(ids, most[far] + 1, rest, highs[far])
    highs[:], highs[far] = ends, rest


def _sort_by_ids(arrays: list[Array], numberings: Sequence[Numbering]) -> None:
    """`arrays` holds each mode's ids and then the values, in the order of the positions.

    A mode's positions are two ascending runs, the owned ones and the rest. So moving the rest to the back,
    mode by mode, sorts the ids for much less than the counting sorts would cost.
    """
    places: Array = np.empty(len(arrays[0]), position_type(len(arrays[0])))
    for mode, numbering in enumerate(numberings):
        for cut in np.flatnonzero(np.diff(numbering.positions) < 0) + 1:
            fresh = ordering.run_starts(arrays[:mode]) if mode else np.zeros(len(places), bool)
            kernels.partition_runs(fresh, arrays[mode], cut, places)
            for number in range(mode, len(arrays)):
                moved = np.empty_like(arrays[number])
                kernels.put(places, arrays[number], moved)
                arrays[number] = moved


def sorted_copies(
    columns: list[Array], values: Array, numberings: Sequence[Numbering], nnz: int
) -> Iterator[Copy]:
    """The copies rooted at mode 0, then N - 1, N - 2, ... 1. It empties `columns`, to save memory.

    Each numbering's positions ascend, or start again once.
    """
    order, sizes = len(columns), [len(numbering.positions) for numbering in numberings]
    values, table = encoded(values, nnz)
    kinds = [np.uint16 if fits_16_bits(size) and at_least(nnz, 16 * LARGE) else np.uint32 for size in sizes]
    ids = threads.each(lambda mode: numberings[mode].ids(columns[mode], kinds[mode]), range(order))
    in_order = ordering.ascends(columns)
    columns.clear()
    if in_order:
        ids.append(values)
        _sort_by_ids(ids, numberings)
        values = ids.pop()

    def sort_by(root: int) -> Array:
        nonlocal values
        starts, others = run_starts(ids[root], sizes[root]), [m for m in range(order) if m != root]
        values, *moved = threads.each(
            lambda a: scattered(ids[root], starts, a), [values, *(ids[m] for m in others)]
        )
        for mode, column in zip(others, moved, strict=True):
            ids[mode] = column
        return starts

    # Unsorted input needs N - 1 sorts before the first copy is right.
    roots = [*([] if in_order else range(order - 1, 0, -1)), 0, *range(order - 1, 0, -1)]
    for step, root in enumerate(roots):
        starts = run_starts(ids[0], sizes[0]) if in_order and not step else sort_by(root)
        if step >= len(roots) - order:
            modes = [(root + k) % order for k in range(order)]
            yield Copy(modes, numberings, starts, tuple(ids[mode] for mode in modes[1:]), values, table)
        if (step or not in_order) and step < len(roots) - 1:
            kind = ids[root].dtype
            ids[root] = np.zeros(0, kind)  # freed before its replacement is made
            ids[root] = np.repeat(np.arange(len(starts) - 1, dtype=kind), np.diff(starts).astype(np.int64))
