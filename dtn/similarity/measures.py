"""The measures of similarity, as functions of an inner product and two norms.

A merit is a score of which more is better: the score itself, or minus a distance. Every merit grows with
the inner product, so a bound on that is a bound on the merit.
"""

import numpy as np

from dtn.arrays import Array
from dtn.errors import unknown
from dtn.networks.contraction import product
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads
from dtn.similarity.embedding import Vectors


class Inner:
    """The inner product. The other measures override what differs."""

    centred = False
    sign = 1  # of a score, against its merit
    degree = 2  # scaling the model by s scales a score by s to this power

    def merit(self, inner: Array, a: Array, b: Array) -> Array:
        """From an inner product, and the norms `a` and `b`."""
        return inner

    def least_cosine(self, merit: Array, a: Array, low: Array, high: Array) -> Array:
        """The least cosine at which a vector of norm `a` and one of norm `low` to `high` reach a merit."""
        return merit / (a * np.where(merit > 0, high, low))

    def paired(self, a: Vectors, b: Vectors) -> Array:
        """The merit of each pair."""
        inner = np.einsum("ij,ij->i", a.values, b.values)
        return self.defined(inner, a.norms, b.norms, a.live & b.live)

    def crossed(self, a: Vectors, b: Vectors) -> Array:
        """The merit of each of `a` with each of `b`."""
        inner = product(a.values, b.values.T)
        return self.defined(inner, a.norms[:, None], b.norms, a.live[:, None] & b.live)

    def defined(self, inner: Array, a: Array, b: Array, live: Array) -> Array:
        """`merit`, but a measure that ignores scale gives 0 for an entity that has no direction."""
        with np.errstate(divide="ignore", invalid="ignore"):
            merit = self.merit(inner, a, b)
        return merit if self.degree else np.where(live, merit.clip(-1, 1), 0.0)

    def scores(self, merits: Array, exponent: int) -> Array:
        """The scores of entities that were embedded divided by 2 ** `exponent`."""
        return np.ldexp(self.sign * merits, self.degree * exponent) if exponent else self.sign * merits


class Cosine(Inner):
    degree = 0

    def merit(self, inner: Array, a: Array, b: Array) -> Array:
        return inner / (a * b)

    def least_cosine(self, merit: Array, a: Array, low: Array, high: Array) -> Array:
        return np.tile(merit, low.shape)


class Pearson(Cosine):
    centred = True


class Tanimoto(Inner):
    degree = 0

    def merit(self, inner: Array, a: Array, b: Array) -> Array:
        return inner / (a * a + b * b - inner)

    def least_cosine(self, merit: Array, a: Array, low: Array, high: Array) -> Array:
        merit = np.maximum(merit, -1 / 3)  # the least there is
        b = np.where(merit > 0, a.clip(low, high), np.where(a * a > low * high, low, high))
        return merit / (1 + merit) * (a / b + b / a)


class Euclidean(Inner):
    sign = -1
    degree = 1

    def merit(self, inner: Array, a: Array, b: Array) -> Array:
        return -np.sqrt(np.maximum(a * a + b * b - 2 * inner, 0))

    def least_cosine(self, merit: Array, a: Array, low: Array, high: Array) -> Array:
        b = np.sqrt(np.maximum(a * a - merit * merit, 0)).clip(low, high)
        return (a * a + b * b - merit * merit) / (2 * a * b)

    def paired(self, a: Vectors, b: Vectors) -> Array:
        difference = a.values - b.values
        return -np.sqrt(np.einsum("ij,ij->i", difference, difference))

    def crossed(self, a: Vectors, b: Vectors) -> Array:
        merits = super().crossed(a, b)
        near = np.nonzero(merits > -0.01 * a.norms[:, None])  # where the squares have cancelled
        merits[near] = chosen_merits(self, a, b, *near)
        return merits


Measure = Inner
MEASURES = {
    "inner": Inner(),
    "cosine": Cosine(),
    "euclidean": Euclidean(),
    "pearson": Pearson(),
    "tanimoto": Tanimoto(),
}


def default_measure(model: Factorization) -> str:
    """A fit to known entries fills the rest in near their mean, which makes every cosine nearly 1.

    The mean of a label's logits is its popularity, which says little of what it is like.
    """
    return "pearson" if model.objective.missing or model.objective.target else "cosine"


def measure_named(name: str) -> Measure:
    if not isinstance(name, str) or name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return MEASURES[name]


def chosen_merits(measure: Measure, a: Vectors, b: Vectors, of_a: Array, of_b: Array) -> Array:
    """The merit of each pair (a[of_a[k]], b[of_b[k]]), in bounded memory."""
    spans = threads.spans(len(of_a), BATCH_ENTRIES // (8 * a.values.shape[1]))
    return np.concatenate([measure.paired(a.at(of_a[span]), b.at(of_b[span])) for span in spans])
