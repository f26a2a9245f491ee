"""Screening unit vectors against one query, through a copy that has one byte for each number."""

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

PANEL = 256  # rows that are stored together, column by column
STEPS = 127  # a code counts this many steps from 0 to 1


@kernel
def encode(directions: Array, codes: Array) -> float:
    """Fill (panels, length, PANEL) int8 codes. Returns the largest distance from a row to its code."""
    worst = 0.0
    for row in range(len(directions)):
        squares = 0.0
        for column in range(directions.shape[1]):
            scaled = np.float64(directions[row, column]) * STEPS
            code = np.rint(scaled)
            codes[row // PANEL, column, row % PANEL] = np.int8(code)
            squares += (scaled - code) ** 2
        worst = max(worst, squares)
    return np.sqrt(worst) / STEPS


@kernel
def rows_reaching(
    codes: Array, slack: float, directions: Array, query: Array, tiles: Array, needed: Array, hits: Array
) -> int:
    """List in `hits` the rows of each (start, stop) tile whose cosine reaches `needed[tile]`; count them.

    Only the rows whose code comes within `slack` of that are read.
    """
    count, length = 0, len(query)
    sums = np.empty(PANEL, np.float32)
    for tile in range(len(tiles)):
        start, stop, coarse = tiles[tile, 0], tiles[tile, 1], np.float32((needed[tile] - slack) * STEPS)
        for panel in range(start // PANEL, (stop + PANEL - 1) // PANEL if needed[tile] <= 1 else 0):
            block = codes[panel]
            for k in range(PANEL):
                sums[k] = 0
            for column in range(0, length, 4):  # the codes are padded to a multiple of four columns
                a, b, c, d = query[column], query[column + 1], query[column + 2], query[column + 3]
                for k in range(PANEL):
                    sums[k] += (
                        a * block[column, k]
                        + b * block[column + 1, k]
                        + c * block[column + 2, k]
                        + d * block[column + 3, k]
                    )
            passed = 0
            for k in range(PANEL):
                passed += sums[k] >= coarse
            if not passed:
                continue
            for row in range(max(start, panel * PANEL), min(stop, (panel + 1) * PANEL)):
                if sums[row % PANEL] >= coarse:
                    cosine = np.float32(0)
                    for column in range(directions.shape[1]):
                        cosine += query[column] * directions[row, column]
                    if cosine >= needed[tile]:
                        hits[count] = row
                        count += 1
    return count
