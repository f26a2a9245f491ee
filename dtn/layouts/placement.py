"""Which process gets which nonzero. Every process makes every call.

A row that several processes touch must travel in every sweep. No placement is best for all tensors, so a
few are counted. Each gives all processes the same number of nonzeros, and divides a slice if it must.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dtn.arrays import Array
from dtn.kernels import placing
from dtn.layouts.clusters import clusters
from dtn.layouts.copies import key_offsets, scattered
from dtn.layouts.numbering import tallied
from dtn.parallel.group import Group
from dtn.parallel.routing import part_of, scramble
from dtn.tensors.coded import Coded
from dtn.tensors.dense import process_grid

UNEVEN = 1.03  # a process may hold so many times its share before the others take some
WORTH_MOVING = 0.95  # of the rows that the best placement so far touches
LOCAL = 1 / 3  # of the rows that a grid shares: a placement below this ends the search
COUNTED = 1 << 14  # nonzeros for each process, from which a search can repay its calls


def _bucket_count(group: Group) -> int:
    return min(1024 * group.size, max(1 << 16, 32 * group.size))


def _divide(group: Group, cells: Array, count: int, parts: int, ids: Array, buckets: Array) -> None:
    """Cut each of `count` cells into equal parts, in place, in the order of `buckets[ids]`."""
    width = _bucket_count(group) // count
    placing.refine(ids, buckets.astype(np.uint32), width, cells)
    counts = group.sum(tallied(cells, count * width)).reshape(count, width)
    widths = counts * (parts * (1 - 1e-12) / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    firsts = parts * np.arange(count)[:, None]
    lows = (np.cumsum(widths, axis=1) - widths + firsts).clip(firsts)
    placing.deal(cells, lows.ravel(), widths.ravel())


def _in_order_of(group: Group, ids: Array, buckets: Array) -> Array:
    cells = np.zeros(len(ids), np.uint32)
    _divide(group, cells, 1, group.size, ids, buckets)
    return cells


def as_held(group: Group, count: int) -> Array:
    """The nonzeros stay where they are, or are passed to neighbours until the counts are even."""
    counts = group.counts(count)
    if counts.max() <= UNEVEN * counts.mean():
        return np.full(count, group.process, np.uint32)
    bounds = counts.sum() * np.arange(group.size + 1) // group.size - counts[: group.process].sum()
    return np.repeat(np.arange(group.size, dtype=np.uint32), np.diff(bounds.clip(0, count)))


def on_grid(group: Group, columns: Sequence[Coded], sizes: Sequence[int]) -> Array:
    """Cells of a process grid over scrambled positions. Each cut is made anew within each cell so far."""
    cells, count = np.zeros(len(columns[0]), np.uint32), 1
    for column, parts in zip(columns, process_grid(sizes, group.size), strict=True):
        if parts > 1:
            buckets = part_of(scramble(column.table), _bucket_count(group) // count)
            _divide(group, cells, count, parts, column.codes, buckets)
            count *= parts
    return cells


def in_ranges(group: Group, column: Coded, nnz: int) -> Array:
    """Consecutive slices of one mode."""
    step = 1 + nnz // (_bucket_count(group) // 2)
    edges = np.sort(group.concatenate(column[step * group.process // group.size :: step]))
    buckets = np.searchsorted(edges, column.table).clip(max=_bucket_count(group) - 1)
    return _in_order_of(group, column.codes, buckets)


def in_clusters(group: Group, columns: Sequence[Coded]) -> Array:
    """Nonzeros that share light rows stay together."""
    lightest, names = clusters(group, columns)
    return _in_order_of(group, lightest, part_of(scramble(names, 1), _bucket_count(group)))


def _estimates(registers: Array) -> Array:
    """How many distinct keys each row of HyperLogLog registers has seen (Flajolet and others, 2007)."""
    count, empty = registers.shape[-1], np.count_nonzero(registers == 0, axis=-1)
    many = 0.7213 * count**2 / (0.5 ** np.arange(34, dtype=np.float32))[registers].sum(axis=-1)
    return np.where((many < 2.5 * count) & (empty > 0), count * np.log(count / np.maximum(empty, 1)), many)


def most_touched(group: Group, columns: Sequence[Coded], cells: Array) -> float:
    """An estimate of the most rows, in all modes, that a process would touch."""
    registers = np.zeros((group.size, max(128, (1 << 17) // group.size)), np.uint8)
    for mode, column in enumerate(columns):
        hashes = scramble(column.table, mode)
        ended = hashes | np.uint64(1 << 32)
        rarities = np.bitwise_count(ended ^ (ended - np.uint64(1)))  # one more than the trailing zeros
        slots = part_of(hashes, registers.shape[1])
        placing.note_rows(column.codes, cells, slots, rarities, registers)
    return float(_estimates(group.max(registers)).max())


def best(group: Group, columns: Sequence[Coded], sizes: Sequence[int]) -> Array:
    """The process of each nonzero. The columns are numbered, and `sizes` counts everyone's positions."""
    nnz, grid = group.sum(len(columns[0])), on_grid(group, columns, sizes)
    if nnz < COUNTED * group.size:
        return grid

    def others() -> Iterator[Array]:
        for column in columns:
            yield in_ranges(group, column, nnz)
        yield in_clusters(group, columns)

    chosen = as_held(group, len(grid))
    least, by_grid = (most_touched(group, columns, cells) for cells in (chosen, grid))
    if by_grid < WORTH_MOVING * least:
        chosen, least = grid, by_grid
    del grid
    owned, candidates = sum(sizes) / group.size, others()
    while least - owned > LOCAL * (by_grid - owned) and (cells := next(candidates, None)) is not None:
        if (rows := most_touched(group, columns, cells)) < WORTH_MOVING * least:
            chosen, least = cells, rows
    return chosen


def delivered(group: Group, destinations: Array, arrays: Sequence[Coded]) -> list[Array]:
    """The decoded entries at their destinations, ordered by sender. It takes less room than a Route."""
    starts = key_offsets(destinations, group.size)
    sent = np.diff(starts).astype(np.int64)
    arriving = group.transpose(sent)
    return [group.exchange(scattered(destinations, starts, array[:]), sent, arriving) for array in arrays]
