"""Least squares for one row of a factor at a time: over its known entries, or kept nonnegative."""

# mypy does not know that Numba supplies the first argument of an intrinsic.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.mttkrp import distance
from dtn.kernels.registers import fma, load, prefetch, product, store, value_at

BLOCK = 8
LANES = (0,) * BLOCK
BATCH = np.uint64(64)  # design rows that stay in the nearest cache


@kernel
def _add_block(rows: Array, count: Any, top: int, left: int, gram: Array) -> None:
    """Add one 8 x 8 block of rowsᵀ rows, which is held in registers."""
    a, b = load(gram, top, left, LANES), load(gram, top + 1, left, LANES)
    c, d = load(gram, top + 2, left, LANES), load(gram, top + 3, left, LANES)
    e, f = load(gram, top + 4, left, LANES), load(gram, top + 5, left, LANES)
    g, h = load(gram, top + 6, left, LANES), load(gram, top + 7, left, LANES)
    for n in range(count):
        row, scales = load(rows, n, left, LANES), rows[n, top:]
        a, b = fma(scales[0], row, a), fma(scales[1], row, b)
        c, d = fma(scales[2], row, c), fma(scales[3], row, d)
        e, f = fma(scales[4], row, e), fma(scales[5], row, f)
        g, h = fma(scales[6], row, g), fma(scales[7], row, h)
    for k, total in enumerate((a, b, c, d, e, f, g, h)):
        store(gram, top + k, left, total)


@kernel
def normal_equations(
    starts: Array, ids: Any, values: Array, table: Array, factors: Any, width: int, rows: Array, out: Array
) -> None:
    """Add to the lower triangle of out[i] the Gram matrix of root i's design rows.

    Each row has its value appended, so row `width` of out[i] is the right-hand side, and then the sum of
    the squared values. The widths of `factors`, `out` and the scratch `rows` are multiples of BLOCK.
    """
    last = np.uint64(len(values) - 1)
    for i in range(len(starts) - 1):
        first, gram = starts[i], out[i]
        while first < starts[i + 1]:
            count = min(BATCH, starts[i + 1] - first)
            for column in range(0, width, BLOCK):
                for n in range(count):
                    prefetch(factors, ids, min(first + n + distance(factors[0], LANES), last), column, LANES)
                    store(rows, n, column, product(factors, ids, first + n, column, LANES))
            for n in range(count):
                rows[n, width] = value_at(values, table, first + n)
            for top in range(0, width + 1, BLOCK):
                for left in range(0, top + 1, BLOCK):
                    _add_block(rows, count, top, left, gram)
            first += count


@kernel
def _cholesky_solve(gram: Array, row: Array) -> None:
    """Overwrite the right-hand side `row`. A little is added to the diagonal, as `gram` may be singular."""
    size = len(row)
    for r in range(size):
        for s in range(r + 1):
            total = gram[r, s]
            for t in range(s):
                total -= gram[r, t] * gram[s, t]
            if s < r:
                gram[r, s] = total * gram[s, s]
            else:
                gram[r, r] = 1 / np.sqrt(max(total, 0) + 1e-12 * gram[r, r]) if gram[r, r] > 0 else 0.0
        for s in range(r):
            row[r] -= gram[r, s] * row[s]
        row[r] *= gram[r, r]
    for r in range(size - 1, -1, -1):
        row[r] *= gram[r, r]
        for s in range(r):
            row[s] -= gram[r, s] * row[r]


@kernel
def _descend(gram: Array, slope: Array, row: Array, passes: int) -> None:
    """Coordinate descent over nonnegative rows, until a pass gains little. slope = right - gram row."""
    enough = 0.0
    for number in range(passes):
        gain = 0.0
        for r in range(len(row)):
            step = max(-row[r], slope[r] / gram[r, r]) if gram[r, r] > 0 else -row[r]
            if step:
                row[r] += step
                gain += step * step * gram[r, r]
                for s in range(len(slope)):
                    slope[s] -= step * gram[r, s]
        if gain <= enough:
            return
        if not number:
            enough = 1e-5 * gain


@kernel
def nonnegative_rows(gram: Array, slopes: Array, rows: Array, passes: int) -> None:
    """Improve nonnegative rows that share one Gram matrix, in place."""
    for i in range(len(rows)):
        _descend(gram, slopes[i], rows[i], passes)


@kernel
def solve_rows(
    grams: Array, free: Array, ridges: Array, centres: Array, passes: int, relaxation: float, rows: Array
) -> float:
    """Solve each row's `normal_equations` for the columns `free`, in place. Returns the squared residual.

    Column r is drawn towards centres[r] with the weight ridges[r]. With `passes`, rows stay nonnegative.
    """
    width, size, squares = len(ridges), len(free), 0.0
    gram, slope, row = np.empty((size, size)), np.empty(size), np.empty(size)
    for i in range(len(rows)):
        whole, old = grams[i], rows[i]
        for r in range(width):
            for s in range(r):
                whole[s, r] = whole[r, s]
        for k in range(size):
            r = free[k]
            total = whole[width, r] + ridges[r] * (centres[r] - old[r])
            for s in range(width):
                total -= whole[r, s] * old[s]
            for j in range(size):
                gram[k, j] = whole[r, free[j]]
            gram[k, k] += ridges[r]
            slope[k], row[k] = total, old[r]
        if passes:
            _descend(gram, slope, row, passes)
        else:
            _cholesky_solve(gram, slope)
        for k in range(size):
            step = row[k] - old[free[k]] if passes else slope[k]
            value = old[free[k]] + (1 + relaxation) * step
            old[free[k]] = max(value, 0.0) if passes else value
        residual = whole[width, width]
        for r in range(width):
            total = -2 * whole[width, r]
            for s in range(width):
                total += whole[r, s] * old[s]
            residual += total * old[r]
        squares += residual
    return squares
