"""Values at random points, by which a model of a function is judged. Every process holds them all."""

import math
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.networks.trains import BasisTrain
from dtn.tensors.checks import length
from dtn.tensors.values import ValueCache


@dataclass(frozen=True)
class Checks:
    """`weights` undo the law that the points were drawn by, so that sums estimate those over the tensor."""

    coords: Array
    values: Array
    weights: Array

    @classmethod
    def drawn(
        cls, cache: ValueCache, count: int, rng: np.random.Generator, guide: BasisTrain | None = None
    ) -> "Checks":
        """Uniform points; with a `guide`, half of them in proportion to its squares instead.

        An error often lies in a corner or at a peak, which few uniform points would reach.
        Every process makes this call, with the same random stream.
        """
        shape, weights = cache.x.shape, np.ones(count)
        coords = rng.integers(shape, size=(count, len(shape)))
        if guide is not None and (size := length((guide := guide.orthonormal()).cores[-1])):
            coords[: count // 2] = guide.drawn(count // 2, rng)
            share = count // 2 / count
            weights = 1 / (1 - share + share * (guide.at(coords) / size) ** 2)
        return cls(coords, cache.at_shared(coords), weights)

    def __len__(self) -> int:
        return len(self.values)

    def __add__(self, other: "Checks") -> "Checks":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Checks(*map(np.concatenate, pairs))

    @property
    def scale(self) -> float:
        """The root mean square of the function."""
        return length(self.values * np.sqrt(self.weights / len(self)))

    def misses(self, predicted: Array) -> Array:
        """Each point's estimate of the squared relative error."""
        return self.weights * ((predicted - self.values) / (self.scale or 1.0)) ** 2

    def error(self, predicted: Array) -> float:
        return math.sqrt(self.misses(predicted).mean())

    def error_bound(self, predicted: Array) -> float:
        """The relative error, with two standard errors added to its square."""
        misses = self.misses(predicted)
        return math.sqrt(misses.mean() + 2 * misses.std() / math.sqrt(len(self)))
