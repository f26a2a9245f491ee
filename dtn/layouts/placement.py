"""Which process gets which nonzero."""

from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array
from dtn.kernels import columns as kernels
from dtn.layouts.copies import run_starts, scattered
from dtn.parallel.group import Group
from dtn.tensors.dense import process_grid

BUCKETS = 1024  # for each process, over the scrambled positions of a mode
HEAVY = 1 / 16  # of a process's fair share: a slice with more nonzeros is shared by all


def _buckets(group: Group, column: Array, cells: Array, count: int, buckets: int) -> tuple[Array, Array]:
    keys, counts = np.empty(len(column), np.uint32), np.zeros(count * buckets, np.int64)
    kernels.bucket(column, cells, buckets, keys)
    kernels.tally(keys, counts)
    return keys, group.sum(counts)


def on_grid(group: Group, columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Cells of a process grid with equal counts. Each cut is made anew within each cell so far.

    A bucket that a cut falls in is divided, so a heavy slice is spread over as many cells as it needs.
    """
    cells, count = np.zeros(len(columns[0]), np.uint32), 1
    for column, parts in zip(columns, process_grid(sizes, group.size), strict=True):
        if parts > 1:
            keys, counts = _buckets(group, column, cells, count, BUCKETS * parts)
            counts = counts.reshape(count, -1)
            widths = counts * (parts * (1 - 1e-12) / np.maximum(counts.sum(axis=1, keepdims=True), 1))
            lows = np.cumsum(widths, axis=1) - widths + parts * np.arange(count)[:, None]
            kernels.deal(keys, lows.clip(parts * np.arange(count)[:, None]).ravel(), widths.ravel(), cells)
            count *= parts
    return cells


def with_owners(group: Group, column: Array) -> Array:
    """The owner of each nonzero's row, but the rows in a heavy bucket are shared by all processes."""
    cells = np.zeros(len(column), np.uint32)
    keys, counts = _buckets(group, column, cells, 1, BUCKETS * group.size)
    heavy = counts > HEAVY * counts.sum() / group.size
    lows = np.where(heavy, 0.0, np.arange(len(counts)) // BUCKETS)
    kernels.deal(keys, lows, np.where(heavy, float(group.size), 0.0), cells)
    return cells


def delivered(group: Group, destinations: Array, arrays: Sequence[Array]) -> list[Array]:
    """The entries at their destinations, ordered by sender. It takes less room than a Route."""
    starts = run_starts(destinations, group.size)
    sent = np.diff(starts).astype(np.int64)
    arriving = group.transpose(sent)
    return [group.exchange(scattered(destinations, starts, array), sent, arriving) for array in arrays]
