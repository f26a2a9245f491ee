"""Products of one sorted copy with the rows of CP factors or of a sketch, on this process and its threads."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dtn.arrays import CACHE_LINE, Array, padded_zeros
from dtn.kernels import fibers, mttkrp
from dtn.kernels.registers import REGISTER_LINES
from dtn.layouts.copies import Copy, narrow
from dtn.parallel import threads

PIECE = 1 << 17  # the fewest nonzeros that are worth a task of their own
HITS = 1 << 15  # nonzeros of sampled fibers that are listed at a time


def panels(matrix: Array) -> list[tuple[int, tuple[int, ...]]]:
    """Nearly equal runs of a padded matrix's columns, as the kernels take them: (first, lanes)."""
    line = min(matrix.shape[1], CACHE_LINE // matrix.itemsize)
    spans = threads.spans(matrix.shape[1] // line, REGISTER_LINES)
    return [(span.start * line, (0,) * ((span.stop - span.start) * line)) for span in spans]


def by_root(copy: Copy, most: int, out: Array, fill: Callable[[slice, Array, Array], None]) -> Array:
    """Have `fill(roots, starts, rows of out)` write every root's sum over at most so many nonzeros at a time.

    A piece's first root may also end the piece before it, so it is summed apart and added afterwards.
    """

    def work(piece: tuple[slice, Array]) -> Array:
        (roots, starts), head = piece, np.zeros((1, out.shape[1]), out.dtype)
        fill(slice(roots.start, roots.start + 1), starts[:2], head)
        if len(starts) > 2:
            fill(slice(roots.start + 1, roots.stop), starts[1:], out[roots.start + 1 : roots.stop])
        return head[0]

    pieces = copy.pieces(most)
    for (roots, _), head in zip(pieces, threads.each(work, pieces), strict=True):
        out[roots.start] += head
    return out


def piece_size(copy: Copy) -> int:
    """Enough pieces to keep the threads evenly busy."""
    return max(PIECE, len(copy.values) // (16 * threads.count()))


def _leaves(copy: Copy, factor: Array) -> tuple[Array, ...]:
    return copy.ids[-1], copy.values, copy.table, factor


def khatri_rao(copy: Copy, mode: int, factors: Sequence[Array]) -> Array:
    """The MTTKRP of a mode, from the others' padded factors in the copy's order."""
    place = copy.modes.index(mode)
    return _of_inner(copy, place - 1, factors[0], tuple(factors[1:])) if place else _of_root(copy, factors)


def _of_root(copy: Copy, factors: Sequence[Array]) -> Array:
    """For each root, the sum of its values times their rows."""
    long = copy.long_fibers

    def fill(roots: slice, starts: Array, out: Array) -> None:
        if long:  # a fiber goes with the piece in which it begins
            ends = long.bounds.searchsorted(starts[[0, -1]]).view(np.uint64)
            starts, leaves = long.starts[roots.start : roots.stop + 1].clip(*ends), _leaves(copy, factors[-1])
            kernel = partial(mttkrp.by_fiber, starts, long.ids, long.bounds, leaves, tuple(factors[:-1]))
        else:
            kernel = partial(mttkrp.flat, starts, copy.ids, copy.values, copy.table, tuple(factors))
        for panel in panels(out):
            kernel(out, *panel)

    out = padded_zeros(len(copy.starts) - 1, factors[0].shape[1], factors[0].dtype)
    return by_root(copy, piece_size(copy), out, fill)


def _of_inner(copy: Copy, place: int, roots: Array, factors: tuple[Array, ...]) -> Array:
    """The MTTKRP of the mode with the ids `copy.ids[place]`. Each thread adds to a matrix of its own."""
    long, values = copy.long_fibers, (copy.values, copy.table)
    arguments: tuple[Any, ...]
    if not long:
        kernel, starts = mttkrp.flat_to_inner, copy.starts
        arguments = copy.ids[:place] + copy.ids[place + 1 :], factors, values, copy.ids[place]
    elif place == len(long.ids):
        kernel, starts = mttkrp.to_leaves, long.starts
        arguments = long.ids, factors, long.bounds, values, copy.ids[place]
    else:
        kernel, starts, others = mttkrp.to_middle, long.starts, long.ids[:place] + long.ids[place + 1 :]
        arguments = others, factors[:-1], long.bounds, _leaves(copy, factors[-1]), long.ids[place]

    def summed(share: slice) -> Array:
        out = padded_zeros(len(copy.touched[copy.modes[place + 1]]), roots.shape[1], roots.dtype)
        ends = np.array([share.start, share.stop], np.uint64)
        mine = starts.clip(*(long.bounds.searchsorted(ends).view(np.uint64) if long else ends))
        for panel in panels(out):
            kernel(mine, roots, *arguments, out, *panel)
        return out

    out, *rest = threads.each(summed, threads.shares(len(copy.values), PIECE))

    def add(span: slice) -> None:
        for other in rest:
            out[span] += other[span]

    threads.each(add, threads.shares(len(out), 1024))
    return out


def rows_hit(copy: Copy, lows: Array, highs: Array) -> Array:
    """The ascending ids that some fibers along the copy's last mode have."""
    seen = np.zeros(len(copy.touched[copy.modes[-1]]), bool)
    fibers.mark(lows, highs, copy.ids[-1], seen)
    return np.flatnonzero(seen)


def spread_fibers(
    copy: Copy, lows: Array, highs: Array, rows: Array, hit: Array, targets: Array, out: Array
) -> None:
    """Add each fiber k ⊗ rows[k] to `out`, whose row `targets[n]` stands for the id `hit[n]`."""
    leaves, slots = copy.ids[-1], np.empty(len(copy.touched[copy.modes[-1]]), np.uint32)
    slots[hit] = targets

    def work(share: slice) -> None:
        mine = lows.copy(), highs.copy()
        if share.stop - share.start < len(hit):  # each thread has its own rows of `out`
            narrow(
                leaves, np.full(len(lows), hit[share.start]), np.full(len(lows), hit[share.stop - 1]), *mine
            )
        before = np.cumulative_sum(mine[1] - mine[0], include_initial=True)
        cuts = np.unique([*np.searchsorted(before, np.arange(0, before[-1], HITS)), len(lows)])
        for first, last in zip(cuts[:-1], cuts[1:], strict=True):
            count = before[last] - before[first]
            found = np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count, rows.dtype)
            fibers.collect(
                mine[0][first:last], mine[1][first:last], leaves, copy.values, copy.table, slots, found
            )
            for column, lanes in panels(out):
                mttkrp.spread_rows(*found, rows[first:last], out, column, lanes)

    threads.each(work, threads.shares(len(hit), 2048))
