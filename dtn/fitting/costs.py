"""What a fit costs, from counts alone. docs/scaling.md states the model and tests it.

Computation is in nanoseconds of one core. Sizes count a mode's occupied slices.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dtn.arrays import CACHE_LINE
from dtn.fitting.zipf import Law
from dtn.layouts.copies import LARGE
from dtn.layouts.halo import ROUND_ROWS
from dtn.layouts.sparse import PROBE_BLOCK, PROBE_ENTRIES
from dtn.networks.network import Network, named_terms
from dtn.tensors.blocks import process_grid

PROPOSALS = 3  # for each draw of the rejection sampler; fitted factors need 1 to 19
DRAW_EXPONENT = 1.15  # leverage falls faster than the slices' counts do
IMBALANCE = 1.15  # of the nonzeros, when they lie with their rows' owners
SEARCH = 60  # nanoseconds to look for one sampled fiber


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


class Cost(NamedTuple):
    """Of one float64 CP sweep over a sparse tensor, on the busiest process."""

    own: float  # nanoseconds for its share of the work
    repeated: float  # nanoseconds for the work that every process does alike
    received: float  # bytes
    collectives: float  # calls, in each of which it may hear from every other process
    memory: float  # bytes of data at the peak of the whole fit


def _network(order: int, rank: int) -> Network:
    terms, output, bond = named_terms("cp", order)
    return Network(terms, output, {bond: rank})


def _tensor_bytes(
    sizes: Sequence[int], nnz: int, processes: int, counts: bool, imbalance: float = 1.0
) -> float:
    """The entries as they were read, and their sorted copies."""
    order, held, coded = len(sizes), nnz / processes, counts and nnz >= LARGE
    ids = sum(2 if size <= 1 << 16 and nnz >= 16 * LARGE else 4 for size in sizes) / order
    entry, copy = 4 * order + 8, ids * (order - 1) + (2 if coded else 8)
    if processes == 1:  # its first copy shares arrays with the entries as read
        return held * (entry + order * copy - (4 if coded else 12))
    return held * (entry + order * copy * imbalance)


def _gram_work(order: int, rank: int) -> float:
    """Factoring each solve's Gram matrix, and the fixed cost of its calls."""
    return order * (150_000 + rank**3)


def exact_cost(sizes: Sequence[int], nnz: int, rank: int, processes: int, counts: bool = False) -> Cost:
    """`counts` says that the values are few, as counts and ratings are, and so are stored in 2 bytes."""
    order, row, grid = len(sizes), CACHE_LINE * _lines(rank, 8), process_grid(sizes, processes)
    first_cut = next((mode for mode, parts in enumerate(grid) if parts > 1), None)
    touched, remote = [], 0.0
    for mode, (size, parts) in enumerate(zip(sizes, grid, strict=True)):
        sharers = processes // parts
        touched.append(Law.of_slices(size, nnz).spread(nnz, sharers) / parts)
        # The first cut follows the rows' owners. After it, the busiest process owns none of its rows.
        remote += touched[-1] * (1 - 1 / sharers if mode == first_cut or parts == 1 else 1)
    tensor, sorting = _tensor_bytes(sizes, nnz, processes, counts), 4 * nnz / processes
    rows = (sum(sizes) + max(sizes)) / processes if processes > 1 else sum(sizes)
    halos = (row + 24) * sum(touched) if processes > 1 else 16 * sum(sizes)
    rounds = sum(1 + count // max(ROUND_ROWS, 64 * processes) for count in touched)
    return Cost(
        own=exact_sweep(_network(order, rank), sizes, nnz, dense=False) / processes,
        repeated=_gram_work(order, rank),
        received=8 * rank * (2 * remote + order * rank) * (processes > 1),
        collectives=(4 * rounds + order) * (processes > 1),
        memory=tensor + max(sorting * (processes > 1), row * rows + halos),
    )


def sampled_cost(
    sizes: Sequence[int], nnz: int, rank: int, processes: int, samples: int, counts: bool = False
) -> Cost:
    """For leverage sampling, with an exact fit now and then."""
    order, row, remote = len(sizes), CACHE_LINE * _lines(rank, 8), 1 - 1 / processes
    classes = min(24, int(1e6 ** (1 / (order - 1))))
    slices = [Law.of_slices(size, nnz, classes) for size in sizes]
    leverages = [Law.of_draws(size, rank, DRAW_EXPONENT, classes) for size in sizes]
    asked, received, multiplied, searched, found = PROPOSALS * samples / processes, 0.0, 0.0, 0.0, 0.0
    for mode in range(order):
        others = [other for other in range(order) if other != mode]
        fibers, chances = (Law.product([laws[other] for other in others]) for laws in (slices, leverages))
        drawn, lengths = fibers.counts * chances.hit(samples), nnz * fibers.chances
        found = float(drawn @ fibers.hit(nnz / processes))
        multiplied += float(drawn @ lengths.clip(max=sizes[mode]))
        searched += drawn.sum()
        proposals = sum((8 * rank + 8) * leverages[other].distinct(asked) + 8 * asked for other in others)
        indices = 8 * order * samples / processes + 8 * (order - 1) * drawn.sum()
        received += remote * (proposals + indices + (8 * rank + 8) * found)
        received += (8 * rank * (processes + 2 * rank) + 8 * processes * (6 * order + 2)) * (processes > 1)
    tensor = _tensor_bytes(sizes, nnz, processes, counts, IMBALANCE)
    sorting = (4 * order + 8) * IMBALANCE * nnz / processes * (processes > 1)
    touched = [law.spread(nnz, processes) for law in slices]
    # An exact fit fetches the rows that one copy touches.
    fetched = sum(sorted(touched)[:-1]) + max(sizes) / processes if processes > 1 else 0
    rows = row * (sum(sizes) / processes + fetched) + 16 * sum(touched)
    probing = -32 * nnz / processes * math.expm1(-PROBE_ENTRIES * PROBE_BLOCK / nnz)  # for the start
    buffers = row * (3 * samples / processes + 2 * found) + 40 * order * samples
    return Cost(
        own=sampled_sweep(_network(order, rank), samples, multiplied, dense=False) / processes,
        repeated=_gram_work(order, rank) + SEARCH * searched,
        received=received,
        collectives=order * (10 * (order - 1) + 18) * (processes > 1),
        memory=tensor + max(sorting, probing, rows + buffers),
    )


def fit_memory(
    sizes: Sequence[int], nnz: int, rank: int, processes: int, dense: bool = False, counts: bool = False
) -> int:
    """Bytes of data on the largest process in an exact CP fit."""
    if dense or not nnz:
        return int((8 * nnz + CACHE_LINE * _lines(rank, 8) * (sum(sizes) + max(sizes))) / processes)
    return int(exact_cost(sizes, nnz, rank, processes, counts).memory)
