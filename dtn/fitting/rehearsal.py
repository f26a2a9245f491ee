"""Tiny fits that use the kernels of a large job, so that they are compiled before it starts.

A kernel has a version for each rank, precision and type of its arguments. The types follow from how long
the modes and the fibers are, and how many distinct values there are, so every combination is rehearsed.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from dtn.errors import InputError
from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.fitting.schedules.escaping import ESCAPE_EVERY
from dtn.kernels import blocked, draws, screening, sizes
from dtn.kernels.moves import move_rows
from dtn.kernels.residuals import line_squares
from dtn.layouts import placement, tiles
from dtn.layouts.copies import first_copy
from dtn.layouts.numbering import LARGE, Numbering, distinct, encoded, numbered, touched_by
from dtn.parallel.launch import local
from dtn.tensors.sparse import SparseTensor

SHORT, LONG = 32, 40  # a rehearsal pretends that only the first can be counted in 16 bits
ENTRIES, LONG_FIBER = 960, 8
MIDDLING, HUGE = 1 << 8, 1 << 20  # entries that one of a rehearsal's stands for


def _tensor(shape: tuple[int, ...], few_values: bool, fiber_length: int = 1) -> SparseTensor:
    """Its fibers have this length in the last mode, and are short in the others."""
    rng = np.random.default_rng(0)
    coords = np.column_stack(
        [rng.permutation(ENTRIES // fiber_length).repeat(fiber_length) % size for size in shape]
    )
    coords[:, -1] = rng.permutation(len(coords)) % shape[-1]
    values = rng.integers(1, 3 if few_values else 1000, len(coords))
    return SparseTensor(coords, values, shape, comm=local())


def _stages(options: Options, methods: tuple[str, ...]) -> Iterator[Options]:
    """`auto` may sweep exactly or by samples, in either precision."""
    short = replace(options, max_sweeps=2, tol=0)
    yield replace(options, max_sweeps=6)  # enough for a large fit to exchange components
    dtypes = {options.dtype or "float32", "float64"}
    for method, dtype in product(methods if options.parts.adaptive else (), dtypes):
        with suppress(InputError):  # not every loss can sample
            yield replace(short, method=method, dtype=dtype, samples=None if method == "als" else 256)


def _exchanges(options: Options) -> Iterator[Options]:
    """Fits that last until they exchange components. A sample of the slices always takes float32."""
    for dtype in {options.dtype, "float32"} if options.parts.adaptive else ():
        with suppress(InputError):
            yield replace(options, max_sweeps=ESCAPE_EVERY + 4, tol=0, dtype=dtype)


def rehearse_fits(options: Options, order: int) -> None:
    """Compile what a fit of a sparse tensor of this order needs on one process."""
    options = replace(options, threads=1)  # with many, a tiny tensor's first copy would serve only its root
    kinds = list(product(product((SHORT, LONG), repeat=order), (True, False), (1, LONG_FIBER)))
    plain = _tensor((LONG,) * order, False)
    for factor, x in [(MIDDLING, plain), *((HUGE, _tensor(*kind)) for kind in kinds)]:
        with sizes.pretending(factor, most_in_16_bits=SHORT):
            # Leverage sampling falls back on the trees of sts-cp, whose kernels do not depend on the types.
            for stage in _stages(options, ("als", "leverage") if factor == HUGE else ("sts-cp",)):
                fitted(x, stage)
    # A smaller tensor, such as a large one's sample of slices, tries fewer components in an exchange.
    barely_large = [_tensor(*kind) for kind in kinds if SHORT not in kind[0]]
    for factor, x in [(1, plain), *((LARGE // x.nnz + 1, x) for x in barely_large)]:
        with sizes.pretending(factor, most_in_16_bits=SHORT):
            for stage in _exchanges(options):
                fitted(x, stage)


def rehearse_tiles() -> None:
    """Compile the passes over a dense tensor, which depend on no option."""
    for columns in range(8, blocked.MOST_LANES + 1, 8):
        tiles.narrow_product(np.zeros((tiles.FEWEST_ENTRIES, 1)), np.zeros((1, columns)))
    for dtype in (np.float32, np.float64):
        line_squares(*np.broadcast_to(np.zeros((2, 2), dtype), (2, 2, 2)), *np.zeros((2, 2, 2)))


def rehearse_search() -> None:
    """Compile the screen of a large search for similar entities, which depends on no option."""
    directions, codes = np.zeros((1, 4), np.float32), np.zeros((1, 4, screening.PANEL), np.int8)
    slack, row = screening.encode(directions, codes), directions[0]
    screening.rows_reaching(
        codes, slack, directions, row, np.zeros((0, 2), np.int64), row, np.zeros(0, np.int64)
    )


def rehearse_sharing(order: int) -> None:
    """Compile what only several processes need: placing nonzeros, and finding and sending rows."""
    group, x = local(), _tensor((LONG,) * order, few_values=False)
    for most in (1, 1 << 16):  # with ids and values in full, and in 16 bits
        with sizes.pretending(HUGE, most_in_16_bits=most):
            columns, values = (
                [numbered(column, x.nnz) for column in x.columns],
                encoded(x.coded_values, x.nnz),
            )
            cells, touched = placement.in_clusters(group, columns), list(map(touched_by, columns))
            placement.in_ranges(group, columns[0], x.nnz)
            placement.most_touched(group, columns, cells)
            placement.delivered(group, cells, [*columns, values])
            first_copy(columns, values, [np.roll(positions, 1) for positions in touched], in_order=True)
    distinct(touched[0])
    for step, spacing in ((1, 1), (-1, 1), (1, HUGE)):  # a range, a table and a hash table
        numbering, column = Numbering(touched[0][::step] * spacing), x.columns[0] * spacing
        for kind in ("uint32", "int64"):
            numbering.find(column.astype(kind))
        for kind in ("uint16", "uint32"):
            numbering.ids(column, kind)
    for source, target in product((np.float32, np.float64), repeat=2):
        move_rows(np.zeros((2, 2), source), None, np.zeros((2, 2), target), None)
    ids, counts = np.zeros(0, np.uint32), np.zeros(0, np.int64)
    for kind in ("uint32", "uint64", "int64"):
        draws.distinct_rows(np.zeros(0, kind), counts, counts, ids, ids, counts)
