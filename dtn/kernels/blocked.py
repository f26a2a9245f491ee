"""Sums of outer products, of which six rows at a time stay in registers.

Each kernel does `len(lanes)` columns at once. Where fewer than six rows are left, the last is repeated.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.mttkrp import ONE, distance
from dtn.kernels.registers import REGISTER_LINES, fma, load, prefetch, store, zeros

HEIGHT = 6
MOST_LANES = 32 if REGISTER_LINES >= 16 else 8  # of float64, so that the six rows fit in the registers
AHEAD = 64  # columns between a prefetch and its use
CACHED = np.uint64(64)  # nonzeros whose rows stay in the nearest cache from one six rows to the next


@register_jitable(inline="always")
def _six_rows(first: int, rows: int) -> Any:
    n, last = np.uint64(first), np.uint64(rows - 1)
    return (
        n,
        min(n + np.uint64(1), last),
        min(n + np.uint64(2), last),
        min(n + np.uint64(3), last),
        min(n + np.uint64(4), last),
        min(n + np.uint64(5), last),
    )


@register_jitable(inline="always")
def _plus_outer(sums: Any, scales: Array, n: Any, k: Any, row: Any) -> Any:
    return (
        fma(scales[n[0], k], row, sums[0]),
        fma(scales[n[1], k], row, sums[1]),
        fma(scales[n[2], k], row, sums[2]),
        fma(scales[n[3], k], row, sums[3]),
        fma(scales[n[4], k], row, sums[4]),
        fma(scales[n[5], k], row, sums[5]),
    )


@kernel
def multiply(a: Array, b: Array, starts: Array, out: Array, lanes: Any) -> None:
    """out[s] = a times the matrix whose row k begins at b[starts[s, k]]. `b` has one column.

    Unlike BLAS, it does not first copy its operands, which is most of the work if one of them is narrow.
    """
    _, rows, columns = out.shape
    for s in range(len(out)):
        places, target = (starts[s],), out[s]
        for wanted in range(0, columns, len(lanes)):
            column = min(wanted, columns - len(lanes))  # the last panel overlaps the one before
            for first in range(0, rows, HEIGHT):
                n, zero = _six_rows(first, rows), zeros(out, lanes)
                sums = zero, zero, zero, zero, zero, zero
                for k in range(np.uint64(a.shape[1])):
                    if first == 0:
                        prefetch((b,), places, k, column + AHEAD, lanes)
                    sums = _plus_outer(sums, a, n, k, load(b, places[0][k], column, lanes))
                for m in range(HEIGHT):
                    store(target, n[m], column, sums[m])


@kernel
def sum_outer_products(
    starts: Array, weights: Array, ids: Any, left: Array, right: Array, out: Array, lanes: Any
) -> None:
    """Run i adds to out[i] each weight times the outer product of left[ids[0][n]] and right[ids[1][n]]."""
    last, lead, scales = np.uint64(len(weights) - 1), distance(right, lanes) >> ONE, left.T
    _, rows, columns = out.shape
    left_ids, right_ids = ids
    for i in range(len(starts) - 1):
        target = out[i]
        for begin in range(starts[i], starts[i + 1], CACHED):
            for column in range(0, columns, len(lanes)):
                for first in range(0, rows, HEIGHT):
                    n, zero = _six_rows(first, rows), zeros(out, lanes)
                    sums = zero, zero, zero, zero, zero, zero
                    for k in range(begin, min(begin + CACHED, starts[i + 1])):
                        prefetch((right,), (right_ids,), min(k + lead, last), column, lanes)
                        prefetch((left,), (left_ids,), min(k + lead, last), first, (0,))
                        row = fma(weights[k], load(right, right_ids[k], column, lanes), zero)
                        sums = _plus_outer(sums, scales, n, left_ids[k], row)
                    for m in range(min(HEIGHT, rows - first)):
                        store(target, n[m], column, fma(1.0, sums[m], load(target, n[m], column, lanes)))
