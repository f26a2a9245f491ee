"""How far each of a model's slices lies from the slices that it should resemble.

Distances are taken between embeddings, so they are those between the model's slices.
Every process makes every call.
"""

import numpy as np

from dtn.analysis.size_classes import sample_of
from dtn.arrays import Array
from dtn.networks.contraction import product
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads
from dtn.similarity.embedding import Embedding
from dtn.tensors.labels import NumberedLabels

MOST_NEIGHBOURS = 20  # so a few odd slices that resemble each other are still isolated
MOST_REFERENCES = 1 << 11  # slices among which neighbours are sought
FEWEST_REFERENCES = 1 << 8
MOST_DISTANCES = 1 << 29  # a long mode gets fewer references, to stay near this

CYCLES = 4  # a slice is compared with its counterparts in so many cycles before it, and as many after
NEAREST_COUNTERPARTS = 3  # of those, since others may be odd themselves
_WINDOW = 1 << 11  # consecutive slices in which a period is sought
_CLEAR_RHYTHM = 0.8  # slices a period apart are at most this far apart, next to those at other lags


def _vectors(embedding: Embedding, positions: Array) -> Array:
    """The embeddings of slices. Each process may ask for different ones."""
    rows = embedding.fixed[0].rows(positions[:, None])
    return embedding.grid([0], [rows]).values if len(rows) else np.zeros((0, embedding.length))


def _distances(a: Array, b: Array) -> Array:
    """Between each row of `a` and each of `b`."""
    origin = b.mean(axis=0)  # a common baseline would cost digits in the squares
    a, b = a - origin, b - origin
    squares = np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * product(a, b.T)
    return np.sqrt(np.maximum(squares, 0))


class _References:
    """A sample of the mode's slices, whole on every process. A short mode's holds them all."""

    def __init__(self, embedding: Embedding, positions: Array, classes: Array) -> None:
        group = embedding.group
        count = np.clip(MOST_DISTANCES // group.sum(len(positions)), FEWEST_REFERENCES, MOST_REFERENCES)
        mine = positions[sample_of(positions, classes, int(count), group)]
        self.positions = group.concatenate(mine)
        self.vectors = group.concatenate(_vectors(embedding, mine))
        self.norms = np.linalg.norm(self.vectors, axis=1)
        self.neighbours = min(max(2, len(self.positions) // 20), MOST_NEIGHBOURS, len(self.positions) - 1)

    def nearest(self, positions: Array, vectors: Array) -> Array:
        """(2, count): each slice's mean distance to its neighbours, and their mean norm. Not collective."""

        def measure(span: slice) -> Array:
            distances = _distances(vectors[span], self.vectors)
            distances[positions[span, None] == self.positions] = np.inf
            nearest = np.argpartition(distances, self.neighbours - 1)[:, : self.neighbours]
            return np.stack([np.take_along_axis(distances, nearest, 1), self.norms[nearest]]).mean(axis=2)

        spans = threads.spans(len(positions), BATCH_ENTRIES // (4 * len(self.positions)))
        return np.concatenate(threads.each(measure, spans), axis=1)


def period(embedding: Embedding, size: int) -> int | None:
    """The lag at which the slices of an ordered mode are most alike, such as 7 for days, if one stands out.

    For slices that only drift, it is 1.
    """
    length = min(size, _WINDOW)
    lags = np.arange(1, length // (2 * NEAREST_COUNTERPARTS))
    if len(lags) < 3:
        return None
    mine = (size - length) // 2 + np.arange(length)[embedding.group.span(length)]
    window = embedding.group.concatenate(_vectors(embedding, mine))
    distances = _distances(window, window)
    apart = np.array([distances.diagonal(lag).mean() for lag in lags])
    least, usual = apart.min(), np.median(apart)
    if least >= _CLEAR_RHYTHM * usual:
        return None
    # A period's multiples do about as well as the period itself.
    return int(lags[np.argmax(apart <= least + 0.02 * (usual - least))])


def _out_of_rhythm(embedding: Embedding, positions: Array, vectors: Array, lag: int, size: int) -> Array:
    """Each slice's mean distance to the nearest of its counterparts, whole periods away."""
    distances = []
    for cycle in (*range(-CYCLES, 0), *range(1, CYCLES + 1)):
        others = positions + cycle * lag
        inside = np.clip(others, 0, size - 1)
        apart = np.linalg.norm(vectors - _vectors(embedding, inside), axis=1)
        distances.append(np.where(others == inside, apart, np.inf))
    return np.sort(distances, axis=0)[:NEAREST_COUNTERPARTS].mean(axis=0)


def isolation(model: Factorization, mode: int, positions: Array, classes: Array) -> tuple[Array, Array]:
    """For this process's positions: each slice's isolation, and the mean norm of the slices most like it.

    The isolation is its mean distance to those slices. In a mode with a rhythm it is at least its distance
    to its counterparts: a Thursday that looks like a Saturday is odd, though it has many neighbours.
    `classes` are the slices' classes of size, so that the few heavy ones find their like in a sample.
    """
    group, axis = model.group, model.axes[mode]
    count = group.sum(len(positions))
    if count < 2:
        return np.zeros(len(positions)), np.zeros(len(positions))
    embedding = Embedding(model, (mode,), centred=False)
    references = _References(embedding, positions, classes)
    in_sequence = axis.ordered or isinstance(axis.labels, NumberedLabels)
    lag = period(embedding, axis.size) if in_sequence else None
    results = []
    batches = 1 + group.max(len(positions)) * embedding.widest // BATCH_ENTRIES
    for batch in np.array_split(positions, batches):
        vectors = _vectors(embedding, batch)
        isolated, peers = references.nearest(batch, vectors)
        if lag is not None:
            isolated = np.maximum(isolated, _out_of_rhythm(embedding, batch, vectors, lag, axis.size))
        results.append([isolated, peers])
    isolated, peers = np.ldexp(np.concatenate(results, axis=1), embedding.exponent)
    return isolated, peers
