"""Choosing a process for each nonzero, and counting the rows that a choice makes it touch."""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.parallel.routing import mix

_mix = register_jitable(inline="always")(mix)
trailing_zeros: Any = numbers.trailing_zeros  # Numba's annotation keeps the typing context as a parameter
GOLDEN = 0.6180339887498949  # its multiples fill [0, 1) evenly


@kernel
def refine(ids: Array, buckets: Array, count: int, cells: Array) -> None:
    """Divide each cell into `count`, by the bucket of each nonzero's id."""
    for n in range(len(ids)):
        cells[n] = cells[n] * count + buckets[ids[n]]


@kernel
def deal(keys: Array, lows: Array, widths: Array) -> None:
    """In place, spread the nonzeros of key k evenly over the whole numbers that [low, low + width) covers."""
    for n in range(len(keys)):
        turn = n * GOLDEN
        keys[n] = int(lows[keys[n]] + widths[keys[n]] * (turn - np.floor(turn)))


@kernel
def note_rows(positions: Array, cells: Array, seed: Any, registers: Array) -> None:
    """Add each position to the HyperLogLog counter `registers[cell]`."""
    count = np.uint64(registers.shape[1])
    for n in range(len(positions)):
        hashed = _mix(np.uint64(positions[n]), seed)
        register = (hashed >> np.uint64(32)) * count >> np.uint64(32)
        rarity = np.uint8(trailing_zeros(hashed | np.uint64(1 << 32)) + np.uint64(1))
        if rarity > registers[cells[n], register]:
            registers[cells[n], register] = rarity


@kernel
def lightest_rows(ids: Any, offsets: Array, weights: Array, lightest: Array, nearest: Array) -> None:
    """Find each nonzero's lightest row, and lower that row's `nearest` to the weight of its second lightest.

    Row `offsets[mode] + id` has the weight `weights[row]`.
    """
    for n in range(len(lightest)):
        best, least, second = 0, np.iinfo(np.int64).max, np.iinfo(np.int64).max
        for mode in range(len(ids)):
            row = offsets[mode] + ids[mode][n]
            weight = weights[row]
            second = min(second, max(least, weight))
            best = row if weight < least else best
            least = min(least, weight)
        lightest[n] = best
        nearest[best] = min(nearest[best], second)
