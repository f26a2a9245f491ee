"""A process's nonzeros, sorted by their modes.

The copy rooted at mode n is sorted by modes n, n + 1, ... in cyclic order. It sums by mode n's rows, and
finds fibers along mode n - 1 by binary search. The copy rooted at mode 0 has the tensor's own order, and
one stable counting sort by the last mode turns a copy into the one before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.kernels import columns as kernels
from dtn.kernels.fibers import skip_below
from dtn.kernels.sizes import at_least
from dtn.layouts.numbering import LARGE, Numbering, tallied
from dtn.parallel import threads
from dtn.tensors import ordering
from dtn.tensors.coded import Coded
from dtn.tensors.entries import position_type

LONG_FIBER = 4  # nonzeros, on average, that repay a branch for each fiber


def key_offsets(keys: Array, count: int) -> Array:
    """Where each key's run starts once the keys are sorted, and then their number."""
    return np.cumulative_sum(tallied(keys, count), include_initial=True).astype(np.uint64)


def scattered(keys: Array, starts: Array, column: Array) -> Array:
    out = np.empty_like(column)
    kernels.scatter(keys, starts[:-1].copy(), column, out)
    return out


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
    root_type: np.dtype  # of the root's ids, where another copy lists them

    @property
    def touched(self) -> list[Array]:
        return [numbering.positions for numbering in self.numberings]

    def decoded(self, at: slice | Array) -> Array:
        return Coded(self.values, self.table)[at]

    def preceding(self) -> "Copy":
        """The copy rooted at this one's last mode."""
        lengths = np.diff(self.starts).astype(np.int64)
        ids = [np.repeat(np.arange(len(lengths), dtype=self.root_type), lengths), *self.ids]
        return _sorted_by_last(self.modes, self.numberings, ids, Coded(self.values, self.table))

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


def _sorted_by_last(
    modes: list[int], numberings: Sequence[Numbering], ids: list[Array], values: Coded
) -> Copy:
    """`ids` has a column for each of `modes`."""
    starts = key_offsets(ids[-1], len(numberings[modes[-1]].positions))
    *moved, codes = threads.each(lambda array: scattered(ids[-1], starts, array), [*ids[:-1], values.codes])
    return Copy(
        [modes[-1], *modes[:-1]], numberings, starts, tuple(moved), codes, values.table, ids[-1].dtype
    )


def first_copy(columns: list[Coded], values: Coded, touched: Sequence[Array], in_order: bool) -> Copy:
    """The copy rooted at mode 0. It shares the arrays that need no change, and empties `columns`.

    `touched` lists each column's positions in the order of their ids: ascending, or starting again once.
    """
    modes, numberings = list(range(len(columns))), list(map(Numbering, touched))
    ids = threads.each(lambda mode: _renumbered(columns[mode], numberings[mode]), modes)
    columns.clear()
    if in_order:
        ids.append(values.codes)
        _sort_by_ids(ids, numberings)
        starts = _starts_of_sorted(ids[0], len(touched[0]))
        return Copy(modes, numberings, starts, tuple(ids[1:-1]), ids[-1], values.table, ids[0].dtype)
    copy = _sorted_by_last(modes, numberings, ids, values)
    del ids
    while copy.modes[0]:
        copy = copy.preceding()
    return copy


def _starts_of_sorted(keys: Array, count: int) -> Array:
    return np.append(keys.searchsorted(np.arange(count, dtype=keys.dtype)), len(keys)).astype(np.uint64)


def _renumbered(column: Coded, numbering: Numbering) -> Array:
    if np.array_equal(column.table, numbering.positions):
        return column.codes
    ids = np.empty_like(column.codes)
    kernels.recode(column.codes, numbering.ids(column.table, ids.dtype), ids)
    return ids
