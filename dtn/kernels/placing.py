"""Choosing a process for each nonzero, and counting the rows that a choice makes it touch."""

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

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
def note_rows(ids: Array, cells: Array, slots: Array, rarities: Array, registers: Array) -> None:
    """Add each id, which has a register and a rarity, to the HyperLogLog counter `registers[cell]`."""
    for n in range(len(ids)):
        slot, rarity = np.uint32(slots[ids[n]]), rarities[ids[n]]
        if rarity > registers[cells[n], slot]:
            registers[cells[n], slot] = rarity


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
