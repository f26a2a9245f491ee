"""Each core's preprocessing: a small matrix that stands for all its rows.

A summary holds a core's columns in an orthonormal basis whose first vector is constant. So it has the
core's Gram matrix, without the squaring that costs half the digits. Its row 0 is the mean row times the
square root of the row count, and the other rows stand for the centred core.
"""

import math

import numpy as np

from dtn.arrays import Array
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.tall_qr import local_triangle, tall_triangle

_BLOCK_ENTRIES = 1 << 16  # a block is factored inside the cache
_WELL_CONDITIONED = 1e3  # up to this condition number, a Gram matrix still gives 13 digits


def _triangle_with_ones(rows: Array) -> Array:
    # Taking one row off the rest first keeps a large common mean out of the rounding errors.
    origin = np.asarray(rows[:1], np.float64)
    factor = local_triangle([np.hstack([np.ones((len(rows), 1)), rows - origin])])
    factor[:1, 1:] += factor[:1, :1] * origin
    return factor


def _triangle_from_gram(rows: Array, step: int) -> Array | None:
    """What `_triangle_with_ones` gives, several times faster; None if squaring would cost accuracy."""
    origin = rows[:: 1 + len(rows) // 256].mean(axis=0, dtype=np.float64)
    block = np.ones((step, rows.shape[1] + 1))
    gram = np.zeros((block.shape[1],) * 2)
    with np.errstate(over="ignore", invalid="ignore"):
        for span in threads.spans(len(rows), step):
            part = block[: span.stop - span.start]
            np.subtract(rows[span], origin, out=part[:, 1:])
            gram += part.T @ part
    norms = np.sqrt(gram.diagonal())
    if not ((norms > 1e-100) & (norms < 1e100)).all():
        return None
    least, *_, most = np.linalg.eigvalsh(gram / np.outer(norms, norms))
    if most > _WELL_CONDITIONED * least:
        return None
    factor = np.linalg.cholesky(gram, upper=True)
    factor[0, 1:] += factor[0, 0] * origin
    return factor


def summary_of(rows: Array, count: int, group: Group) -> Array:
    """The summary of a matrix of `count` rows: each process's `rows`, and zeros for the rest.

    Every process makes this call.
    """
    width = rows.shape[1]
    step = max(8 * width, _BLOCK_ENTRIES // (width + 1))

    def reduced(share: slice) -> Array:
        mine = rows[share]
        if len(mine) > step and (triangle := _triangle_from_gram(mine, step)) is not None:
            return triangle
        return local_triangle(_triangle_with_ones(mine[span]) for span in threads.spans(len(mine), step))

    with threads.using(group.cores):
        triangle = tall_triangle(group, threads.each(reduced, threads.shares(len(rows), step)))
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
        return summary_of(rows, count, factorization.group)

    if factorization.summaries is None:
        factorization.summaries = [summary(core) for core in range(len(factorization.cores))]
    return factorization.summaries
