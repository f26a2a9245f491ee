"""A model's result in a few numbers, with which a report opens. Every process makes every call."""

from typing import NamedTuple

import numpy as np

from dtn.analysis.components import has_terms, singular_values
from dtn.arrays import Array
from dtn.networks.explained import HARDLY_EXPLAINED
from dtn.networks.factorization import Factorization
from dtn.networks.offsets import offset_modes

_BARS = 20
_STEPS = 1000  # in which shares are counted, to find a median without gathering them


class Terms(NamedTuple):
    """The components of CP or PITF, without any offsets.

    A share is ⟨component, their sum⟩ / ‖their sum‖². Shares add up to 1, and for components that do not
    overlap they go as the squares of the weights.
    """

    numbers: Array
    shares: Array
    cosines: Array
    excess: float  # ‖weights‖ / ‖their sum‖, which is 1 if they do not overlap and large if they cancel
    has_offsets: bool

    def closest_pair(self) -> tuple[int, int, float]:
        """The two components whose cosine is furthest from 0, and that cosine."""
        first, second = np.triu_indices(len(self.numbers), 1)
        pair = np.abs(self.cosines[first, second]).argmax()
        return self.numbers[first[pair]], self.numbers[second[pair]], self.cosines[first[pair], second[pair]]


class Explained(NamedTuple):
    """How the explained shares of one mode's slices are spread. A negative share counts as 0."""

    name: str
    histogram: Array  # from 0 to 1, with the highest bar at 1
    median: float
    hardly: float  # the part of the slices that are under HARDLY_EXPLAINED


class Result(NamedTuple):
    """A model has either `terms` or, for each mode, the shares of its singular vectors."""

    terms: Terms | None
    shares_by_mode: dict[str, Array]
    explained: list[Explained]


def _terms(model: Factorization) -> Terms:
    weights, offsets = np.asarray(model.cores[-1].values, np.float64), offset_modes(model)
    inner = np.outer(*[weights / (np.abs(weights).max() or 1)] * 2)
    for factor in model.cores[:-1]:
        inner = inner * factor.gram(model.group, len(weights))
    numbers = np.array([term for term in range(len(weights)) if term not in offsets])
    inner = inner[np.ix_(numbers, numbers)]
    norms = np.sqrt(np.where(inner.diagonal() > 0, inner.diagonal(), np.inf))
    whole = abs(inner.sum()) or 1.0
    excess = float(np.sqrt(inner.trace() / whole))
    return Terms(numbers, inner.sum(axis=1) / whole, inner / norms / norms[:, None], excess, bool(offsets))


def _singular_shares(model: Factorization, mode: int) -> Array:
    squares = singular_values(model, mode) ** 2
    return squares / squares.sum()


def _explained(model: Factorization, mode: int) -> Explained:
    assert model.explained is not None
    steps = np.clip(np.asarray(model.explained[mode].values) * _STEPS, 0, _STEPS - 1).astype(np.int64)
    counts = model.group.sum(np.bincount(steps, minlength=_STEPS))
    below = np.cumsum(counts) / max(1, counts.sum())
    bars = counts.reshape(_BARS, -1).sum(axis=1)
    median = (np.searchsorted(below, 0.5) + 0.5) / _STEPS
    hardly = below[round(HARDLY_EXPLAINED * _STEPS) - 1]
    return Explained(model.modes[mode], bars / max(1, bars.max()), float(median), float(hardly))


def result_of(model: Factorization) -> Result:
    modes = range(len(model.axes))
    explained = [] if model.explained is None else [_explained(model, mode) for mode in modes]
    if has_terms(model):
        return Result(_terms(model), {}, explained)
    return Result(None, {model.modes[mode]: _singular_shares(model, mode) for mode in modes}, explained)
