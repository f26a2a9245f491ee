"""The penalty of a softmax fit. Every process makes every call.

A core's column is one entry of its slices, over all its labels. Its size is the root of its variance plus a
part of its squared mean, with each label weighted by the root of its count. The penalty is the sum of the
sizes to the power p, over p, where p factors make one term of the model. For CP that bounds the sum of the
components' norms, so components that the data does not support vanish, and a higher rank does no harm.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.networks import scales
from dtn.networks.core import BLOCK_ENTRIES
from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Masks
from dtn.parallel import threads

MEAN_SHARE = 0.3  # what all labels have in common is well measured, so it costs less than their differences
TINY = 1e-30


class Columns(NamedTuple):
    centres: Array  # what the penalty pulls each column's entries towards
    sizes: Array
    spreads: Array  # the mean squared distance from the centre


def columns(model: Factorization, core: int, weights: Array, stiffness: float = 1.0) -> Columns:
    """The weights add up to one over all processes. The variance counts `stiffness` times."""
    rows = model.cores[core].matrix
    weights = weights.astype(rows.dtype, copy=False)

    def moments(span: slice) -> Array:
        return np.array([weights[span] @ rows[span], weights[span] @ np.square(rows[span])], float)

    sums = np.sum(threads.each(moments, threads.spans(len(rows), 1 + BLOCK_ENTRIES // rows.shape[1])), axis=0)
    means, squares = model.group.sum(sums) if model.network.modes(core) else sums
    variances, centres = (squares - means**2).clip(0), (1 - MEAN_SHARE / stiffness) * means
    sizes = np.sqrt(stiffness * variances + MEAN_SHARE * means**2)
    return Columns(centres, sizes, variances + (means - centres) ** 2)


def plain_columns(model: Factorization, core: int) -> Columns:
    """With every row weighted alike, which needs no counts."""
    rows = len(model.cores[core].matrix)
    return columns(model, core, np.full(rows, 1 / max(1, model.group.sum(rows))))


def plain_pulls(model: Factorization, core: int, has_components: bool) -> Array:
    """The penalty's pull on each column, up to one factor, however the scale is spread over the cores."""
    sizes = plain_columns(model, core).sizes
    norms = np.ones(len(sizes))
    for other in range(len(model.cores)) if has_components else ():
        norms *= plain_columns(model, other).sizes
    return np.where(sizes > 0, norms, 0) / (sizes**2).clip(TINY)


@dataclass(frozen=True)
class Shrinkage:
    power: int
    weights: dict[int, Array]  # of each core's owned rows
    held: Masks  # columns that are not fitted
    stiffness: dict[int, float] = field(default_factory=dict)  # of the cores for which it is not one

    def columns(self, model: Factorization, core: int) -> Columns:
        found = columns(model, core, self.weights[core], self.stiffness.get(core, 1.0))
        return Columns(*(np.where(self.held.get(core, False), 0, field) for field in found))

    def pulls(self, core: int, sizes: Array) -> Array:
        """The penalty's slope at an entry, over its row's weight and its distance from the centre."""
        return self.stiffness.get(core, 1.0) * sizes ** (self.power - 2)

    def balance(self, model: Factorization) -> None:
        """Move scale along each bond to where the penalty is least. The model's values stay the same."""
        network = model.network
        for bond, rank in network.ranks.items():
            if len(joined := [core for core in self.weights if bond in network.bonds(core)]) < 2:
                continue
            costs = np.empty((len(joined), rank))
            for row, core in zip(costs, joined, strict=True):
                bonds = network.bonds(core)
                sizes = self.columns(model, core).sizes.reshape(network.bond_shape(bonds))
                row[:] = np.moveaxis(sizes**self.power, bonds.index(bond), 0).reshape(rank, -1).sum(axis=1)
            moving = costs > TINY
            logs = np.log(np.where(moving, costs, 1)) / self.power
            shifts = np.where(moving, logs.sum(axis=0) / moving.sum(axis=0).clip(1) - logs, 0)
            for core, shift in zip(joined, shifts, strict=True):
                scales.rescale(model, core, bond, np.exp(shift))
