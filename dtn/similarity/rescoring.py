"""Ranking the model's shortlists by the data's own scores. Every process makes every call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.alignment import counted_entries, matching_modes, translate
from dtn.networks.factorization import Factorization
from dtn.parallel.routing import fingerprints
from dtn.similarity.embedding import Vectors
from dtn.similarity.measures import Measure
from dtn.similarity.overlaps import Overlaps, overlaps
from dtn.similarity.ranking import Found, Ranking
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

SHORTLIST_PER_NEIGHBOUR = 50
SHORTEST_SHORTLIST = 500
FEWEST_PAIRS = 1 << 15  # a few queries get longer shortlists, as those cost less than reading the data did

_CONSTANT = 1e-13  # a variance this far under the mean square is a rounding error


def shortlist_length(neighbours: int, queries: int) -> int:
    """The default number of candidates that the model proposes for each query."""
    return max(SHORTEST_SHORTLIST, SHORTLIST_PER_NEIGHBOUR * neighbours, FEWEST_PAIRS // max(1, queries))


class Rescorer:
    """Scores shortlists of this length in a tensor. Keys are the model's positions in its fixed `modes`."""

    def __init__(self, model: Factorization, modes: Sequence[int], x: Any, shortlist: int) -> None:
        if not isinstance(x, SparseTensor | DenseTensor):
            raise InputError("the data must be a sparse or a dense tensor, not one whose values are computed")
        self.shortlist = shortlist
        self.axes = [model.axes[mode] for mode in modes]
        self.modes = [matching_modes(model, x).index(mode) for mode in modes]
        self.has_unknowns = model.objective.missing
        self.entity_size = math.prod(
            float(size) for mode, size in enumerate(x.shape) if mode not in self.modes
        )
        self.x = counted_entries(model, x)

    def _translated(self, keys: Array) -> Array:
        """The data's positions for the model's, or -1 where it lacks the label."""
        group, columns = self.x.group, []
        for column, axis, mode in zip(keys.T, self.axes, self.modes, strict=True):
            positions, places = np.unique(column, return_inverse=True)
            share = group.share(len(positions))
            mine = translate(positions[share.start : share.stop], axis, self.x.axes[mode], group)
            columns.append(group.concatenate(mine)[places])
        return np.stack(columns, axis=1)

    def _overlaps(self, lists: Array, about_means: bool) -> Overlaps:
        """For (queries, candidates, fixed modes) keys, which may be padded with -1."""
        keys = lists.reshape(-1, lists.shape[2])
        given = np.flatnonzero(keys[:, 0] >= 0)
        codes = fingerprints(list(keys[given].T))
        _, first, entities = np.unique(codes, return_index=True, return_inverse=True)
        numbers = np.zeros(lists.shape[:2], np.int64)
        numbers.flat[given] = 1 + entities
        # A query that is asked twice has the same shortlist twice.
        _, distinct, copies = np.unique(numbers[:, 0], return_index=True, return_inverse=True)
        in_data = self._translated(keys[given[first]])
        found = overlaps(self.x, self.modes, in_data, numbers[distinct], about_means)
        return Overlaps(*(sums[copies] for sums in found))

    def ranked(self, keys: Array, shortlists: Array, measure: Measure, count: int) -> Found:
        """The `count` best of each query's (queries, candidates, fixed modes) shortlist.

        An entity that is zero in the data, or constant if the measure is centred, is in no pair.
        """
        lists = np.concatenate([keys[:, None], shortlists], axis=1)
        inner, squares, sums, counts = self._overlaps(
            lists, about_means=measure.centred and self.has_unknowns
        )
        noise = 0.0
        if measure.centred:
            means = sums / (np.maximum(counts, 1) if self.has_unknowns else self.entity_size)
            noise = _CONSTANT * squares
            squares = squares - sums * means
            if not self.has_unknowns:
                inner = inner - sums[:, :1] * means
        live = squares > noise
        norms = np.sqrt(np.maximum(squares, 0))
        queries, places = np.nonzero(live[:, :1] & live[:, 1:])
        pairs = queries, 1 + places
        merits = measure.defined(inner[pairs], norms[queries, 0], norms[pairs], np.ones(len(queries), bool))
        ranking = Ranking(
            Vectors(np.zeros((len(keys), 0)), norms[:, 0], live[:, 0]), measure, count, keys.shape[1]
        )
        ranking.add(ranking.graded(queries, lists[pairs], merits))
        return ranking.best()
