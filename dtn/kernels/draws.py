"""Drawing rows of a matrix: by the squares in one column, or by a squared inner product."""

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

BLOCK = 4  # rows between two stored running sums


@kernel
def running_squares(matrix: Array, totals: Array, sums: Array) -> None:
    """sums[r, b] = the sum of squares in column r before block b; `totals` starts at zero."""
    for block in range(sums.shape[1]):
        for r in range(len(totals)):
            sums[r, block] = totals[r]
        for i in range(block * BLOCK, min(len(matrix), (block + 1) * BLOCK)):
            for r in range(len(totals)):
                totals[r] += np.float64(matrix[i, r]) ** 2


@kernel
def draw_by_column(matrix: Array, sums: Array, columns: Array, targets: Array, drawn: Array) -> None:
    """For each target, the row at which its column's running sum of squares passes it."""
    flat, blocks = sums.reshape(-1), np.uint64(sums.shape[1])
    for t in range(len(drawn)):
        drawn[t] = columns[t] * blocks
    # All searches take each step together and without a branch, so their cache misses overlap.
    length = blocks
    while length > 1:
        half = length >> np.uint64(1)
        for t in range(len(drawn)):
            drawn[t] += half * np.uint64(flat[drawn[t] + half] <= targets[t])
        length -= half
    last = np.uint64(len(matrix) - 1)
    for t in range(len(drawn)):
        left = targets[t] - flat[drawn[t]]
        first = (drawn[t] - columns[t] * blocks) * np.uint64(BLOCK)
        row = first
        for step in range(BLOCK - 1):
            left -= np.float64(matrix[min(first + np.uint64(step), last), columns[t]]) ** 2
            row += np.uint64(left >= 0)
        drawn[t] = min(row, last)


@kernel
def distinct_rows(
    rows: Array, asked: Array, latest: Array, slots: Array, distinct: Array, counts: Array
) -> None:
    """List each process's `counts[p]` distinct rows, among the `asked[p]` consecutive ones that it drew.

    Draw t is then number `slots[t]` of its process's list. `latest` has a -1 for every row.
    """
    start, listed = 0, 0
    for process in range(len(asked)):
        first = listed
        for t in range(start, start + asked[process]):
            row = rows[t]
            fresh = latest[row] < first
            place = listed if fresh else latest[row]
            latest[row], distinct[place], slots[t] = place, row, place - first
            listed += fresh
        start += asked[process]
        counts[process] = listed - first


@kernel
def merge_repeats(columns: Array, order: Array, chosen: Array, repeats: Array, distinct: Array) -> int:
    """Of each run of equal draws in `order`: one draw, their number, and their indices. Returns how many.

    `columns` and `distinct` have a row for each mode. The draw is as good as random among the run's.
    """
    run = -1
    for t in range(len(order)):
        draw, fresh = np.uint64(order[t]), t == 0
        for mode in range(len(columns)):
            fresh |= columns[mode, draw] != distinct[mode, np.uint64(max(run, 0))]
        run += fresh
        for mode in range(len(columns)):
            distinct[mode, np.uint64(run)] = columns[mode, draw]
        chosen[np.uint64(run)] = t  # the run's last place
    first = 0
    for k in range(run + 1):
        repeats[k] = chosen[k] + 1 - first
        chosen[k] = order[first + (((k * 40503) & 0xFFFF) * repeats[k] >> 16)]
        first += repeats[k]
    return run + 1


@kernel
def multiply_rows(matrix: Array, rows: Array, first: bool, out: Array) -> None:
    """Multiply the chosen rows into `out`, or, for the first factor, copy them."""
    for t in range(len(rows)):
        row = rows[t]
        for r in range(out.shape[1]):
            out[t, r] = matrix[row, r] * (1.0 if first else out[t, r])


@kernel
def weighted_squares(matrix: Array, weights: Array, out: Array) -> None:
    for t in range(len(matrix)):
        total = 0.0
        for r in range(len(weights)):
            total += weights[r] * matrix[t, r] * matrix[t, r]
        out[t] = total


@kernel
def descend(grams: Array, vectors: Array, uniforms: Array, pairs: Array, blocks: Array) -> None:
    """Draw a block for each vector z, in proportion to the sum of (row . z)^2 over its rows.

    `grams[b]` is the packed upper triangle of the Gram matrix of blocks 0 to b, so that a
    binary search is a walk down a tree of partial Gram matrices. `pairs` is room for one.
    """
    width = vectors.shape[1]
    for t in range(len(vectors)):
        at = np.uint64(0)
        for a in range(width):
            twice = 2 * vectors[t, a]
            for b in range(np.uint64(width - a)):
                pairs[at + b] = twice * vectors[t, np.uint64(a) + b]
            pairs[at] *= 0.5
            at += np.uint64(width - a)
        low, high, target = 0, len(grams) - 1, -1.0
        while low < high:
            node = high if target < 0 else (low + high) >> 1
            mass = 0.0
            for k in range(len(pairs)):
                mass += pairs[k] * grams[node, k]
            if target < 0:
                target = max(mass, 0.0) * uniforms[t]
            elif mass > target:
                high = node
            else:
                low = node + 1
        blocks[t] = low


@kernel
def scan_leaves(matrix: Array, vectors: Array, uniforms: Array, masses: Array, drawn: Array) -> None:
    """Turn each drawn block of len(masses) rows into one of its rows, in proportion to (row . z)^2."""
    for t in range(len(vectors)):
        first, total = drawn[t] * len(masses), 0.0
        count = min(len(masses), len(matrix) - first)
        for i in range(count):
            inner, row = 0.0, np.uint64(first + i)
            for r in range(vectors.shape[1]):
                inner += matrix[row, r] * vectors[t, r]
            total += inner * inner
            masses[i] = total
        drawn[t] = first
        for i in range(count - 1):
            drawn[t] += masses[i] <= total * uniforms[t]
