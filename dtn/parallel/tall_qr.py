"""The QR factorization of a tall matrix whose rows are spread over the processes.

If its columns are far from dependent, R is the Cholesky factor of its Gram matrix. Otherwise each process
reduces its rows to a triangle. Triangles are then stacked and factored again, a few at a time up a tree,
so no process ever holds more than a few. R has no negative diagonal entry.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group

BRANCHES = 8  # triangles that are stacked at one node of the tree
SMALL_STACK = 1 << 14  # entries that every process factors in less time than one more level takes
SMALL_MATRIX = 1 << 12  # entries that LAPACK factors as fast on one process
# Mean variance inflations, which are 1 for orthogonal columns. Up to the first, one Cholesky step leaves
# columns orthonormal to rounding. Up to the second, Q R is the matrix to about 13 digits.
ONE_STEP, TWO_STEPS = 4.0, 1e4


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


def cholesky_pair(gram: Array) -> tuple[Array, Array, float]:
    """(R with RᵀR = gram, its inverse, the columns' mean variance inflation). Not collective.

    The inflation is infinite, and the matrices are of no use, if there is no such R.
    """
    squares = gram.diagonal()
    if len(gram) and squares.min() > 1e-250 and squares.max() < 1e250:
        with suppress(np.linalg.LinAlgError), np.errstate(over="ignore", invalid="ignore"):
            norms = np.sqrt(squares)
            triangle = np.linalg.cholesky(gram / norms / norms[:, None]).T
            inverse = np.linalg.inv(triangle)
            return triangle * norms, inverse / norms[:, None], float(np.vdot(inverse, inverse)) / len(gram)
    return gram, gram, np.inf


def _by_cholesky(group: Group, rows: Array) -> tuple[Array, Array] | None:
    with np.errstate(over="ignore", invalid="ignore"):
        gram = rows.T @ rows
    triangle, inverse, inflation = cholesky_pair(group.sum(gram))
    if not inflation < TWO_STEPS:
        return None
    basis = rows @ inverse
    if inflation < ONE_STEP:
        return basis, triangle
    correction, inverse, _ = cholesky_pair(group.sum(basis.T @ basis))
    return basis @ inverse, correction @ triangle


def tall_qr(group: Group, rows: Array) -> tuple[Array, Array]:
    """This process's rows of Q, and a square R. Every process makes this call.

    If there are fewer rows in all than columns, Q's last columns and R's last rows are zero.
    """
    is_large = group.size > 1 or rows.size > SMALL_MATRIX
    if is_large and rows.dtype == np.float64 and (found := _by_cholesky(group, rows)):
        return found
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
