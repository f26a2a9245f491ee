"""Products of a sparse tensor with factor rows, which are kept in registers.

Each kernel does the columns from `column` to `column + len(lanes)` of padded matrices.
Unsigned counters spare Numba's checks for negative indices.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.registers import REGISTER_LINES, fma, load, prefetch, product, store, times, value_at, zeros

ONE = np.uint64(1)
# Bytes of a factor's rows between their prefetch and their use. CPUs with more registers cache more, too.
IN_FLIGHT = 1024 * REGISTER_LINES
FIBERS_AHEAD = np.uint64(8)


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


@register_jitable(inline="always")
def _fiber_sum(bounds: Array, fiber: Any, leaves: Any, column: int, lanes: Any) -> Any:
    """One fiber's values times their rows. `leaves` is (ids, values, table, factor) of the last mode."""
    ids, values, table, factor = leaves
    last, lead, total = np.uint64(len(values) - 1), distance(factor, lanes), zeros(factor, lanes)
    for n in range(bounds[fiber], bounds[fiber + ONE]):
        prefetch((factor,), (ids,), min(n + lead, last), column, lanes)
        total = fma(value_at(values, table, n), load(factor, ids[n], column, lanes), total)
    return total


@kernel
def by_fiber(
    starts: Array, ids: Any, bounds: Array, leaves: Any, middle: Any, out: Array, column: int, lanes: Any
) -> None:
    """The same as `flat`, added to `out`, but `starts` and `ids` count fibers, whose rows are loaded once."""
    last = np.uint64(len(bounds) - 2)
    for i in range(len(starts) - 1):
        for f in range(starts[i], starts[i + 1]):
            prefetch(middle, ids, min(f + FIBERS_AHEAD, last), column, lanes)
            total = _fiber_sum(bounds, f, leaves, column, lanes)
            store(
                out,
                i,
                column,
                fma(total, product(middle, ids, f, column, lanes), load(out, i, column, lanes)),
            )


@kernel
def flat_to_inner(
    starts: Array, roots: Array, ids: Any, factors: Any, values: Any, targets: Array, out: Array,
    column: int, lanes: Any,
) -> None:  # fmt: skip
    """out[targets[n]] += nonzero n's value times its root's row and its rows of `factors`.

    `values` is (values, table). Root i has the nonzeros from starts[i] to starts[i + 1].
    """
    (codes, table), last, lead = values, np.uint64(len(targets) - 1), distance(out, lanes)
    for i in range(len(starts) - 1):
        root = load(roots, i, column, lanes)
        for n in range(starts[i], starts[i + 1]):
            prefetch((out, *factors), (targets, *ids), min(n + lead, last), column, lanes)
            row, target = times(root, factors, ids, n, column), targets[n]
            store(out, target, column, fma(value_at(codes, table, n), row, load(out, target, column, lanes)))


@kernel
def to_middle(
    starts: Array, roots: Array, ids: Any, factors: Any, bounds: Array, leaves: Any, targets: Array,
    out: Array, column: int, lanes: Any,
) -> None:  # fmt: skip
    """The same as `flat_to_inner` for a middle mode, but `starts`, `ids` and `targets` count fibers."""
    last = np.uint64(len(bounds) - 2)
    for i in range(len(starts) - 1):
        root = load(roots, i, column, lanes)
        for f in range(starts[i], starts[i + 1]):
            prefetch((out, *factors), (targets, *ids), min(f + FIBERS_AHEAD, last), column, lanes)
            total, row = _fiber_sum(bounds, f, leaves, column, lanes), times(root, factors, ids, f, column)
            store(out, targets[f], column, fma(total, row, load(out, targets[f], column, lanes)))


@kernel
def to_leaves(
    starts: Array, roots: Array, ids: Any, factors: Any, bounds: Array, values: Any, targets: Array,
    out: Array, column: int, lanes: Any,
) -> None:  # fmt: skip
    """The same as `flat_to_inner` for the last mode, but `starts` and `ids` count fibers."""
    (codes, table), lead = values, distance(out, lanes)
    last, last_fiber = np.uint64(len(targets) - 1), np.uint64(len(bounds) - 2)
    for i in range(len(starts) - 1):
        root = load(roots, i, column, lanes)
        for f in range(starts[i], starts[i + 1]):
            prefetch(factors, ids, min(f + FIBERS_AHEAD, last_fiber), column, lanes)
            row = times(root, factors, ids, f, column)
            for n in range(bounds[f], bounds[f + ONE]):
                prefetch((out,), (targets,), min(n + lead, last), column, lanes)
                total = load(out, targets[n], column, lanes)
                store(out, targets[n], column, fma(value_at(codes, table, n), row, total))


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
