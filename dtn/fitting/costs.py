"""What a fit costs, from counts alone. Computation is in nanoseconds of one core; only ratios are used."""

import math
from collections.abc import Sequence

from dtn.arrays import CACHE_LINE
from dtn.networks.network import Network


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


def fit_memory(sizes: Sequence[int], nnz: int, rank: int, processes: int, dense: bool = False) -> int:
    """Bytes of data on the largest process in a CP fit, for modes with so many occupied slices."""
    order, row = len(sizes), CACHE_LINE * _lines(rank, 8)
    tensor = 8 * nnz if dense else nnz * ((4 * order + 8) + order * (4 * order + 4))
    return int((tensor + row * (sum(sizes) + max(sizes))) / processes)
