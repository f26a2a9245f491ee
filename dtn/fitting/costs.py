"""What a fit costs, from counts alone, for `auto` to choose its sweeps and for `dtn info`.

Time is in nanoseconds of one core. Sizes count a mode's occupied slices.
"""

import math
from collections.abc import Sequence

import numpy as np

from dtn.arrays import CACHE_LINE
from dtn.layouts.numbering import LARGE
from dtn.networks.network import Network
from dtn.tensors.blocks import process_grid

BYTE = 1.3  # to pack a byte, send it at 1 GB/s, and unpack it
EXACT_SOLVE, SAMPLED_SOLVE = 3e5, 2e6  # the calls of one solve, and the small algebra that all repeat
SAMPLE = 60  # to receive a sample, sort it and look for its fiber
BATCHES = 2e6  # bytes of the arrays that a pass makes for a piece of the entries


def _lines(rank: int, itemsize: int) -> int:
    return math.ceil(rank * itemsize / CACHE_LINE)


def exact_sweep(
    network: Network, sizes: Sequence[int], entries: int, dense: bool, itemsize: int = 8
) -> float:
    widths = [network.width(network.core_of(mode)) for mode in range(len(sizes))]
    solves = (
        sum(size * width * (2 + width / 20) for size, width in zip(sizes, widths, strict=True)) * itemsize / 8
    )
    if dense:
        return solves + 2 * entries * (0.4 + min(widths) / 40)
    return solves + entries * (len(sizes) - 1) * sum(0.3 + 0.8 * _lines(width, itemsize) for width in widths)


def sampled_sweep(network: Network, samples: int, touched: float, dense: bool, itemsize: int = 8) -> float:
    """`touched` counts the entries in the sampled fibers, over the sweep."""
    widths = [network.width(core) for core in range(len(network.terms))]
    draw = 150 + 10 * max(widths) + max(widths) ** 2 / (8 if network.is_khatri_rao else 1)
    per_entry = 4 + max(widths) / 40 if dense else 4 + 3 * _lines(max(widths), itemsize)
    return samples * len(widths) * (len(widths) - 1) * draw + touched * per_entry


def _row_time(network: Network, itemsize: int) -> float:
    return BYTE * itemsize * max(network.width(network.core_of(mode)) for mode in range(len(network.output)))


def exact_exchanges(network: Network, rows: float, itemsize: int) -> float:
    """What an exact sweep adds on many processes, if each shares so many rows. They go there and back."""
    return len(network.terms) * EXACT_SOLVE + 2 * rows * _row_time(network, itemsize)


def sampled_exchanges(network: Network, samples: int, rows: float, itemsize: int) -> float:
    """What a sampled sweep adds, if its fibers reach so many shared rows. Every process sees every sample."""
    return len(network.terms) * (SAMPLED_SOLVE + samples * SAMPLE) + rows * _row_time(network, itemsize) / 2


def _rows_touched(size: int, nnz: int, sharers: int) -> float:
    """By one of so many processes, if slice i has about 1 / i of the nonzeros, dealt out at random."""
    edges = np.unique(np.geomspace(1, size + 1, 25).round())
    counts, shares = np.diff(edges), 1 / np.sqrt(edges[:-1] * (edges[1:] - 1))
    lengths = 1 + max(0, nnz - size) * shares / (counts @ shares)
    return float(counts @ (1 - (1 - 1 / sharers) ** lengths))


def fit_memory(
    sizes: Sequence[int], nnz: int, rank: int, processes: int, dense: bool = False, counts: bool = False
) -> int:
    """Bytes of data on the largest process in an exact CP fit. A tensor with locality needs fewer.

    `counts` says that the values are few, as counts and ratings are, and so are stored in 2 bytes.
    """
    order, row = len(sizes), CACHE_LINE * _lines(rank, 8)
    if dense or not nnz:
        return int((8 * nnz + row * (sum(sizes) + max(sizes))) / processes)
    coded = counts and nnz >= LARGE
    ids = sum(2 if size <= 1 << 16 and nnz >= 16 * LARGE else 4 for size in sizes) / order
    as_read, entry = 4 * order + 8, ids * order + (2 if coded else 8)
    if processes == 1:  # the columns are recoded one at a time, and then serve as the sorted copy
        at_finish = (8 * rank + row / 2 + 64) * sum(sizes)  # the model, a float32 copy, and the slices' sums
        return int(BATCHES + max(nnz * (as_read + 4), nnz * entry + at_finish))
    grid = zip(sizes, process_grid(sizes, processes), strict=True)
    touched = [_rows_touched(size, nnz, processes // parts) / parts for size, parts in grid]
    rows = (row + 24) * sum(touched) + 2 * 8 * rank * max(touched)  # with the buffers of one exchange
    return int(BATCHES + 2 * nnz * entry / processes + max(as_read * nnz / 2 / processes, rows))
