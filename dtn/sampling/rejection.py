"""Exact leverage sampling of a Khatri-Rao product, by rejection.

For a diagonal D above the inverse Gram matrix, aᵀDa bounds the leverage of row a. It is a mixture of
product laws: pick a column, then draw each mode by that column's squares. A proposal is accepted with
probability leverage / aᵀDa, which leaves exactly the leverage law.
"""

import numpy as np

from dtn.arrays import Array
from dtn.kernels import draws
from dtn.networks.core import BLOCK_ENTRIES
from dtn.networks.design import Design
from dtn.parallel import threads
from dtn.sampling import Drawn, Draws
from dtn.sampling.column_sums import draw_by_columns

ROUND_ENTRIES = 1 << 21  # numbers in the rows of one factor that a process proposes in one round


def envelope(gram: Array, root: Array) -> Array:
    """d with diag(d) - root rootᵀ positive semidefinite, and d @ diag(gram) small."""
    norms = np.sqrt(gram.diagonal())
    scaled = (root * norms[:, None]) @ (root * norms[:, None]).T
    vectors = np.eye(len(gram))
    for _ in range(12):  # power iteration on the dual problem, which has the form of max-cut's
        vectors = scaled @ vectors
        d = np.linalg.norm(vectors, axis=1)
        vectors /= d[:, None]
    d *= np.linalg.eigvalsh(scaled / np.sqrt(np.outer(d, d)))[-1]  # this makes the bound hold
    return d / norms**2


def proposals_per_draw(gram: Array, bounds: Array) -> float:
    return float(bounds @ gram.diagonal()) / len(gram)


def _judge(proposed: list[Drawn], root: Array, bounds: Array) -> tuple[Array, Array]:
    """The leverage of each proposal, and its bound."""
    count, rank = len(proposed[0].rows), len(root)
    leverages, ceilings, ones = np.empty(count), np.empty(count), np.ones(rank)

    def judge(share: slice) -> None:
        room = np.empty((2, max(64, BLOCK_ENTRIES // 4 // rank), rank))
        for start in range(share.start, share.stop, room.shape[1]):
            span = slice(start, min(share.stop, start + room.shape[1]))
            rows, whitened = room[:, : span.stop - start]
            for k, drawn in enumerate(proposed):
                draws.multiply_rows(drawn.matrix, drawn.rows[span], k == 0, rows)
            draws.weighted_squares(rows, bounds, ceilings[span])
            draws.weighted_squares(np.matmul(rows, root, out=whitened), ones, leverages[span])

    threads.each(judge, threads.shares(count, 1024))
    return leverages, ceilings


def draw(design: Design, root: Array, bounds: Array, count: int, rng: np.random.Generator) -> Draws:
    group, gram, rank = design.model.group, design.gram_matrix, design.width
    masses, cost = bounds * gram.diagonal(), proposals_per_draw(gram, bounds)
    # One process that falls short makes all go another round, so many need a wider margin.
    deviations, wanted = 3 + np.log10(group.size), count
    rounds: list[tuple[list[Drawn], Array]] = []
    while not rounds or group.any(wanted):
        batch = int(cost * (wanted + deviations * np.sqrt(wanted)))
        batch = min(batch, ROUND_ENTRIES // min(rank, 4 * group.size))
        # Proposals are sorted by column, which keeps each column's running sums in cache.
        columns = np.repeat(np.arange(rank, dtype=np.uint64), rng.multinomial(batch, masses / masses.sum()))
        proposed = draw_by_columns(design.factors, group, columns, rng)
        leverages, ceilings = _judge(proposed, root, bounds)
        accepted = rng.permutation(np.flatnonzero(rng.random(batch) * ceilings < leverages))[:wanted]
        wanted -= len(accepted)
        drawn = [each.at(accepted) for each in proposed]
        if wanted and group.size > 1:  # the rows that were fetched in vain must not pile up
            drawn = [each.compact() for each in drawn]
        rounds.append((drawn, leverages[accepted] / rank))
    return Draws.from_rounds(rounds)
