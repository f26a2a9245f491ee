"""Each core's preprocessing: a small matrix that stands for all its rows.

A summary holds a core's columns in an orthonormal basis whose first vector is constant. So it has the
core's Gram matrix, without the squaring that costs half the digits. Its row 0 is the mean row times the
square root of the row count, and the other rows stand for the centred core.
"""

import math
from functools import reduce

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.tall_qr import local_triangle, tall_triangle

_BLOCK_ENTRIES = 1 << 16  # a block is factored inside the cache
_WELL_CONDITIONED = 1e3  # up to this condition number, a Gram matrix still gives 13 digits
_INDEPENDENT = 1e11  # and up to this one, a basis in which the columns are nearly orthogonal


def _triangle_with_ones(rows: Array) -> Array:
    # Taking one row off the rest first keeps a large common mean out of the rounding errors.
    origin = np.asarray(rows[:1], np.float64)
    factor = local_triangle([np.hstack([np.ones((len(rows), 1)), rows - origin])])
    factor[:1, 1:] += factor[:1, :1] * origin
    return factor


def _cholesky(gram: Array, most_condition: float) -> Array | None:
    """The upper factor; None if the condition number, with every column of length 1, is over the limit."""
    norms = np.sqrt(gram.diagonal())
    if not ((norms > 1e-100) & (norms < 1e100)).all():
        return None
    least, *_, most = np.linalg.eigvalsh(gram / np.outer(norms, norms))
    return None if most > most_condition * least else np.linalg.cholesky(gram, upper=True)


def _with_ones(gram: Array, sums: Array, count: int) -> Array:
    """The Gram matrix of some rows once a column of ones is put before them."""
    return np.block([[np.full((1, 1), count), sums[None]], [sums[:, None], gram]])


def _triangle_from_gram(rows: Array, gram: Array, step: int) -> Array | None:
    """What `_triangle_with_ones` gives, several times faster; None if squaring would cost accuracy.

    Where the columns are nearly dependent, the Gram matrix only gives a basis in which they are not, and a
    second one is taken in that basis. This is the method known as CholeskyQR2.
    """
    spans, ones = threads.spans(len(rows), step), np.ones(step)

    def column_sums(part: Array) -> Array:
        return ones[: len(part)] @ part

    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.sum(threads.each(lambda span: column_sums(rows[span]), spans), axis=0)
    gram, mean = _with_ones(gram, sums, len(rows)), sums / len(rows)
    if rows.dtype == np.float64 and (triangle := _cholesky(gram, _WELL_CONDITIONED)) is not None:
        return triangle
    if (rough := _cholesky(gram, _INDEPENDENT)) is None:
        return None
    rough[0, 1:] = rough[0, 0] * mean
    mixing = np.linalg.inv(rough[1:, 1:])

    def turned_gram(share: slice) -> Array:
        parts = ((rows[span] - mean) @ mixing for span in spans[share])
        return reduce(np.add, (_with_ones(part.T @ part, column_sums(part), len(part)) for part in parts))

    second = np.sum(threads.each(turned_gram, threads.shares(len(spans), 1)), axis=0)
    if (triangle := _cholesky(second, _WELL_CONDITIONED)) is None:
        return None
    triangle[:, 0] /= rough[0, 0]
    return triangle @ rough


def summary_of(rows: Array, count: int, group: Group, core: Core | None = None) -> Array:
    """The summary of a matrix of `count` rows: each process's `rows`, and zeros for the rest.

    If they are those of a `core`, it may know their Gram matrix already. Every process makes this call.
    """
    width = rows.shape[1]
    step = max(8 * width, _BLOCK_ENTRIES // (width + 1))

    def by_qr(share: slice) -> Array:
        mine = rows[share]
        return local_triangle(_triangle_with_ones(mine[span]) for span in threads.spans(len(mine), step))

    with threads.using(group.cores):
        quick = None
        if len(rows) > step:
            quick = _triangle_from_gram(rows, (core or Core(rows)).local_gram(width), step)
        parts = threads.each(by_qr, threads.shares(len(rows), step)) if quick is None else [quick]
        triangle = tall_triangle(group, parts)
        if absent := count - group.sum(len(rows)):
            triangle = local_triangle([triangle, math.sqrt(absent) * np.eye(1, width + 1)])
        return np.ascontiguousarray(triangle[:, 1:])


def column_norms(summary: Array) -> Array:
    return np.hypot.reduce(summary, axis=0, initial=0.0)


def summarise(factorization: Factorization) -> list[Array]:
    """A float64 summary of each core: at most (width + 1, width), and (0, 0) if it has no data mode.

    Every process makes this call, and gets the same arrays. They are kept on the factorization.
    """
    network = factorization.network

    def summary(core: int) -> Array:
        if not network.modes(core):
            return np.zeros((0, 0))
        rows = factorization.cores[core].values.reshape(-1, network.width(core))
        count = math.prod(factorization.shape[mode] for mode in network.modes(core))
        return summary_of(rows, count, factorization.group, factorization.cores[core])

    if factorization.summaries is None:
        factorization.summaries = [summary(core) for core in range(len(factorization.cores))]
    return factorization.summaries
