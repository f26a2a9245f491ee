"""The two main laws: exact leverage, and the product of the cores' own leverages."""

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import product as multiply
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.gram import whitener
from dtn.parallel.group import Group
from dtn.sampling import Drawn, Draws, Sampler, chain, rejection, sequential
from dtn.sampling.column_sums import draw_by_columns

MOST_PROPOSALS = 40  # for one draw; beyond this the Gram tree is cheaper than rejection


def root_leverages(core: Core, group: Group) -> Core:
    """A one-column core whose squares are the rows' leverages over the rank, and so sum to 1."""

    def make() -> Core:
        root = whitener(core.gram(group, core.matrix.shape[1]))
        whitened = multiply(core.matrix, root)
        return Core(
            np.sqrt(np.einsum("ik,ik->i", whitened, whitened) / root.shape[1])[:, None], core.positions
        )

    return core.derived("root leverages", make)


def product(design: Design, count: int, rng: np.random.Generator) -> Draws:
    """Each mode independently, by the leverage of its core's rows."""
    group, probabilities = design.model.group, np.ones(count)
    scores = [root_leverages(factor, group) for factor in design.factors]
    drawn = draw_by_columns(scores, group, np.zeros(count, np.uint64), rng)
    for each in drawn:
        probabilities *= each.matrix[each.rows, 0] ** 2
    return Draws(np.stack([each.drawn_positions for each in drawn], axis=1), probabilities)


def by_parts(sampler: Sampler, design: Design, count: int, rng: np.random.Generator) -> Draws:
    """The leverage of a Kronecker product is the product of its parts', so they are drawn apart."""
    indices, probabilities = np.empty((count, len(design.modes)), np.int64), np.ones(count)
    fetched: dict[int, Drawn] = {}
    for part in design.parts:
        if part.modes:
            draws = sampler(part, count, rng)
            indices[:, design.within(part)] = draws.indices
            probabilities *= draws.probabilities
            fetched.update(zip(part.modes, draws.fetched or (), strict=False))
    whole = len(fetched) == len(design.modes)
    return Draws(indices, probabilities, [fetched[mode] for mode in design.modes] if whole else None)


def _one_by_one(part: Design, root: Array, count: int, rng: np.random.Generator) -> Draws:
    """The general way costs the square of the cores' number for each draw, and a long row avoids that."""
    is_chain = part.model.network.is_long_row and len(part.modes) == len(part.cores)
    return (chain if is_chain else sequential).draw(part, root, count, rng)


def _by_tree(part: Design, count: int, rng: np.random.Generator) -> Draws:
    return _one_by_one(part, whitener(part.gram_matrix), count, rng)


def _cheapest(part: Design, count: int, rng: np.random.Generator) -> Draws:
    if len(part.cores) == 1:
        return product(part, count, rng)
    root: Array = whitener(part.gram_matrix)
    if part.model.network.is_khatri_rao and root.shape[1] == part.width:
        bounds = rejection.envelope(part.gram_matrix, root)
        if rejection.proposals_per_draw(part.gram_matrix, bounds) <= MOST_PROPOSALS:
            return rejection.draw(part, root, bounds, count, rng)
    return _one_by_one(part, root, count, rng)


def tree(design: Design, count: int, rng: np.random.Generator) -> Draws:
    """Exact leverage, always through Gram trees."""
    return by_parts(_by_tree, design, count, rng)


def leverage(design: Design, count: int, rng: np.random.Generator) -> Draws:
    """Exact leverage, by the cheapest way that the design allows."""
    return by_parts(_cheapest, design, count, rng)
