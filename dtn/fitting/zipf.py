"""The cost model's picture of a tensor: independent modes, whose slice i has a share of about 1 / i."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array


def _classes(size: int, classes: int) -> tuple[Array, Array]:
    """Runs of slices, of growing length: how many are in each, and the number of a typical one."""
    edges = np.unique(np.geomspace(1, size + 1, classes + 1).round())
    return np.diff(edges), np.sqrt(edges[:-1] * (edges[1:] - 1))


class Law(NamedTuple):
    """Each of `counts[k]` slices or fibers has the chance `chances[k]`."""

    counts: Array
    chances: Array

    @classmethod
    def of_slices(cls, size: int, nnz: int, classes: int = 24) -> "Law":
        counts, numbers = _classes(size, classes)
        return cls(
            counts, (size / nnz + max(0, 1 - size / nnz) * size / numbers / (counts @ (1 / numbers))) / size
        )

    @classmethod
    def of_draws(cls, size: int, rank: int, exponent: float, classes: int) -> "Law":
        """No row's leverage passes 1, so the first few are drawn about equally often."""
        counts, numbers = _classes(size, classes)
        weights = (numbers + rank / 8) ** -exponent
        return cls(counts, weights / (counts @ weights))

    @classmethod
    def product(cls, laws: Sequence["Law"]) -> "Law":
        """The fibers named by a slice of each mode."""
        return cls(*(reduce(np.multiply.outer, part).ravel() for part in zip(*laws, strict=True)))

    def hit(self, draws: float) -> Array:
        return -np.expm1(-draws * self.chances)

    def distinct(self, draws: float) -> float:
        return float(self.counts @ self.hit(draws))

    def spread(self, nnz: int, processes: int) -> float:
        """The slices that one process touches, when their nonzeros are dealt out at random."""
        return float(self.counts @ (1 - (1 - 1 / processes) ** (nnz * self.chances)))
