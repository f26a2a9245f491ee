"""Finding sampled fibers among sorted nonzeros."""

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.registers import value_at


@kernel
def narrow(ids: Array, least: Array, most: Array, lows: Array, highs: Array) -> None:
    """Cut each range, in which `ids` ascends, to its entries from `least` to `most`."""
    for k in range(len(lows)):
        low, high = lows[k], highs[k]
        while low < high:
            middle = (low + high) >> 1
            if ids[middle] < least[k]:
                low = middle + 1
            else:
                high = middle
        lows[k], step = low, 1
        while low + step < highs[k] and ids[low + step] <= most[k]:  # most fibers are short
            step *= 2
        high = min(low + step, highs[k])
        while low < high:
            middle = (low + high) >> 1
            if ids[middle] <= most[k]:
                low = middle + 1
            else:
                high = middle
        highs[k] = low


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
