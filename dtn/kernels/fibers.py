"""Finding sampled fibers among sorted nonzeros."""

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.registers import value_at

TOGETHER = 32  # searches that take each step side by side, so that their cache misses overlap


@kernel
def skip_below(ids: Array, keys: Array, lows: Array, highs: Array) -> None:
    """Move each range's low end past the ids below its key. The ids ascend within a range."""
    lengths = np.empty(TOGETHER, np.int64)
    for first in range(0, len(lows), TOGETHER):
        count, longest = min(TOGETHER, len(lows) - first), 0
        for k in range(count):
            lengths[k] = highs[first + k] - lows[first + k]
            longest |= lengths[k]
        while longest:
            for k in range(count):
                length, low = lengths[k], lows[first + k]
                half = length >> 1
                below = (length > 0) & (ids[np.uint64(min(low + half, len(ids) - 1))] < keys[first + k])
                lows[first + k], lengths[k] = low + below * (length - half), half
            longest >>= 1


@kernel
def mark(lows: Array, highs: Array, ids: Array, seen: Array) -> None:
    for k in range(len(lows)):
        for n in range(np.uint64(lows[k]), np.uint64(highs[k])):
            seen[ids[n]] = True


@kernel
def collect(
    lows: Array, highs: Array, ids: Array, values: Array, table: Array, slots: Array, out: Any
) -> None:
    """List the nonzeros in the ranges: the slot of each one's id, its range's number and its value."""
    (found_slots, found_ranges, found_values), at = out, np.uint64(0)
    for k in range(len(lows)):
        for n in range(np.uint64(lows[k]), np.uint64(highs[k])):
            found_slots[at], found_ranges[at], found_values[at] = slots[ids[n]], k, value_at(values, table, n)
            at += np.uint64(1)
