"""The QR factorization of a tall matrix whose rows are spread over the processes.

Each process reduces its rows to a triangle. Triangles are then stacked and factored again, a few at a
time up a tree, so no process ever holds more than a few. R has no negative diagonal entry.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group

BRANCHES = 8  # triangles that are stacked at one node of the tree
SMALL_STACK = 1 << 14  # entries that every process factors in less time than one more level takes


class _Level(NamedTuple):
    """One step up the tree: the rows that this process sent and received, and Q of those that it received."""

    sent: Array
    arrived: Array
    basis: Array


def _signs(triangle: Array) -> Array:
    return np.where(triangle.diagonal() < 0, -1.0, 1.0)


def _climb(group: Group, triangle: Array) -> tuple[Array, slice, list[_Level]]:
    """(the top triangles, stacked on every process; this process's rows of them; the steps taken)."""
    heights, me = group.counts(len(triangle)), group.process
    levels = []
    family = 1  # the first of every so many processes holds a triangle that stands for them all
    while family * BRANCHES < group.size and heights.sum() * triangle.shape[1] > SMALL_STACK:
        family *= BRANCHES
        sent, arriving = np.zeros((2, group.size), np.int64)
        sent[me - me % family] = heights[me]
        if me % family == 0:
            arriving[me : me + family] = heights[me : me + family]
        basis, triangle = np.linalg.qr(group.exchange(triangle, sent, arriving))
        levels.append(_Level(sent, arriving, basis))
        stacked_heights = np.add.reduceat(heights, range(0, group.size, family))
        heights = np.zeros_like(heights)
        heights[::family] = np.minimum(stacked_heights, triangle.shape[1])
    first = heights[:me].sum()
    return group.concatenate(triangle, heights), slice(first, first + heights[me]), levels


def tall_qr(group: Group, rows: Array) -> tuple[Array, Array]:
    """This process's rows of Q, and a square R. Every process makes this call.

    If there are fewer rows in all than columns, Q's last columns and R's last rows are zero.
    """
    basis, triangle = np.linalg.qr(rows)
    if group.size > 1:
        stacked, mine, levels = _climb(group, triangle)
        mixing, triangle = np.linalg.qr(stacked)
        mixing = mixing[mine]
        for level in reversed(levels):
            mixing = group.exchange(level.basis @ mixing, level.arrived, level.sent)
        basis = basis @ mixing
    signs = _signs(triangle)
    basis, triangle = basis * signs, triangle * signs[:, None]
    if missing := rows.shape[1] - len(triangle):
        return np.pad(basis, ((0, 0), (0, missing))), np.pad(triangle, ((0, missing), (0, 0)))
    return basis, triangle


def local_triangle(blocks: Iterable[Array]) -> Array:
    """R alone, of one or more stacked blocks, which are held one at a time. Not collective.

    It has no more rows than the blocks have together.
    """
    blocks = iter(blocks)
    triangle: Any = np.linalg.qr(next(blocks), mode="r")  # NumPy's annotations expect a pair
    for block in blocks:
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return triangle * _signs(triangle)[:, None]


def tall_triangle(group: Group, blocks: Iterable[Array]) -> Array:
    """R alone, of every process's one or more blocks. Every process makes this call."""
    triangle = local_triangle(blocks)
    return triangle if group.size == 1 else local_triangle([_climb(group, triangle)[0]])
