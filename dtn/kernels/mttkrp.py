"""Products of a sparse tensor with factor rows, which are kept in registers.

Each kernel does the columns from `column` to `column + len(lanes)` of padded matrices.
Unsigned counters spare Numba's checks for negative indices.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.registers import differ, fma, load, prefetch, product, store, value_at, zeros

ONE = np.uint64(1)
IN_FLIGHT = 16384  # bytes of a factor's rows between their prefetch and their use


@register_jitable
def distance(matrix: Array, lanes: Any) -> Any:
    """How many nonzeros ahead to prefetch."""
    return np.uint64(min(128, IN_FLIGHT // (len(lanes) * matrix.itemsize)))


@kernel
def flat(
    starts: Array, ids: Any, values: Array, table: Array, factors: Any, out: Array, column: int, lanes: Any
) -> None:
    """out[i] = the sum, over nonzeros starts[i] to starts[i + 1], of the value times its rows."""
    last, lead = np.uint64(len(values) - 1), distance(out, lanes)
    for i in range(len(starts) - 1):
        total = zeros(out, lanes)
        for n in range(starts[i], starts[i + 1]):
            prefetch(factors, ids, min(n + lead, last), column, lanes)
            total = fma(value_at(values, table, n), product(factors, ids, n, column, lanes), total)
        store(out, i, column, total)


@kernel
def by_fiber(
    starts: Array, ids: Any, values: Array, table: Array, factors: Any, out: Array, column: int, lanes: Any
) -> None:
    """The same as `flat`, but a fiber's shared rows are loaded once, at the price of a branch."""
    last, lead = np.uint64(len(values) - 1), distance(out, lanes)
    shared, shared_ids, leaf, leaf_ids = factors[:-1], ids[:-1], factors[-1:], ids[-1:]
    for i in range(len(starts) - 1):
        total, fiber, end = zeros(out, lanes), zeros(out, lanes), starts[i + 1]
        for n in range(starts[i], end):
            ahead = min(n + lead, last)
            prefetch(leaf, leaf_ids, ahead, column, lanes)
            fiber = fma(value_at(values, table, n), product(leaf, leaf_ids, n, column, lanes), fiber)
            if n + ONE == end or differ(shared_ids, n, n + ONE):
                prefetch(shared, shared_ids, ahead, column, lanes)
                total = fma(fiber, product(shared, shared_ids, n, column, lanes), total)
                fiber = zeros(out, lanes)
        store(out, i, column, total)


@kernel
def spread_rows(
    slots: Array, samples: Array, values: Array, rows: Array, out: Array, column: int, lanes: Any
) -> None:
    """out[slots[n]] += values[n] * rows[samples[n]]."""
    last, lead = np.uint64(len(slots) - 1), distance(out, lanes)
    for n in range(np.uint64(len(slots))):
        prefetch((out,), (slots,), min(n + lead, last), column, lanes)
        total = load(out, slots[n], column, lanes)
        store(out, slots[n], column, fma(values[n], load(rows, samples[n], column, lanes), total))


@kernel
def sum_runs(starts: Array, weights: Array, rows: Array, out: Array) -> None:
    """out[i] += weights[n] * rows[n] for n from starts[i] to starts[i + 1], at any width."""
    for i in range(len(out)):
        for n in range(starts[i], starts[i + 1]):
            for r in range(out.shape[1]):
                out[i, r] += weights[n] * rows[n, r]
