"""Higher-order orthogonal iteration, as a constraint in the one loop."""

import math

import numpy as np

from dtn.fitting.constraints import Unconstrained
from dtn.fitting.problems.shared import SharedGram
from dtn.fitting.spectral.boxes import SpreadArray
from dtn.fitting.spectral.dense_unfolding import DenseUnfolding
from dtn.fitting.spectral.subspaces import Cut
from dtn.networks.core import Core
from dtn.parallel import memory


class OrthogonalIteration(Unconstrained):
    """A Tucker factor becomes the leading singular vectors of the tensor projected on the other factors.

    The core is solved for last, by least squares. Every process makes every call.
    """

    def with_shared_gram(self, problem: SharedGram) -> Core:
        if not problem.modes:
            return super().with_shared_gram(problem)
        model, source, group = problem.model, problem.source, problem.model.group
        positions, rank = source.positions[problem.modes[0]], model.network.width(problem.core)
        counts, width = group.counts(len(positions)), math.prod(model.network.ranks.values()) // rank
        with group.agreed():
            memory.require(group, 16 * len(positions) * width, "hooi", "use the method 'als'")
        rows = source.project(model, problem.core, without=[0])[:, :width]
        first = int(counts[: group.process].sum())
        unfolding = DenseUnfolding(SpreadArray(rows, (first, 0), (int(counts.sum()), width), group), 1)
        vectors = unfolding.spread(unfolding.leading(Cut(rank))[0])
        mine = vectors.moved((slice(first, first + len(rows)), slice(0, rank)))
        return Core(np.ascontiguousarray(mine.values), positions)
