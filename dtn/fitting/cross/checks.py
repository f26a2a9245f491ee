"""Values at random points, by which a model of a function is judged. Every process holds them all."""

import math
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.networks.trains import BasisTrain
from dtn.tensors.checks import length
from dtn.tensors.values import ValueCache

MOST_BOXES = 128
FINE = 30  # components below so many times the error count as fine


def _boxes(peaks: Array, shape: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The ends of boxes around two peaks. Each box spans one whole mode, and a third are single fibers."""
    turns = np.arange(count)
    reach = np.where(turns < count // 3, 0, float(shape.max()) ** (rng.random(count) - 1) / 2)
    reach = (reach[:, None] * shape).astype(np.int64)
    centres = peaks[np.where(turns < count // 3, 0, turns % 2)]
    low, high = np.maximum(centres - reach, 0), np.minimum(centres + reach + 1, shape)
    spanned = np.resize(rng.permutation(len(shape)), count)
    low[turns, spanned], high[turns, spanned] = 0, shape[spanned]
    return low, high


@dataclass(frozen=True)
class Checks:
    """`weights` undo the law that the points were drawn by, so that sums estimate those over the tensor."""

    coords: Array
    values: Array
    weights: Array

    @classmethod
    def uniform(cls, cache: ValueCache, count: int, rng: np.random.Generator) -> "Checks":
        """Every process makes this call, with the same random stream."""
        coords = rng.integers(cache.x.shape, size=(count, len(cache.x.shape)))
        return cls(coords, cache.at_shared(coords), np.ones(count))

    @classmethod
    def guided(
        cls, cache: ValueCache, count: int, rng: np.random.Generator, train: BasisTrain, error: float
    ) -> "Checks":
        """The same for a train that has about this error, which often lies where few uniform points fall.

        So a third of the points follow the squares of the train's finest components, and a third lie in
        boxes of all sizes around the peaks of those and of the train.
        """
        shape, third = np.array(cache.x.shape), count // 3
        coords = rng.integers(shape, size=(count, len(shape)))
        fine = train.finest_part(FINE * error)
        if not third or not (size := length(fine.cores[-1])):
            return cls(coords, cache.at_shared(coords), np.ones(count))
        coords[:third] = fine.drawn(third, rng)
        low, high = _boxes(
            np.array([each.peak_near(coords[:third]) for each in (train, fine)]),
            shape,
            min(third, MOST_BOXES),
            rng,
        )
        picks = np.arange(third) % len(low)
        coords[third : 2 * third] = rng.integers(low[picks], high[picks])
        density = count - 2 * third + third * (fine.at(coords) / size) ** 2
        for first, stop, times in zip(low, high, np.bincount(picks), strict=True):
            density += (
                times * np.prod(shape / (stop - first)) * ((first <= coords) & (coords < stop)).all(axis=1)
            )
        return cls(coords, cache.at_shared(coords), count / density)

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
