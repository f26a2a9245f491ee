"""Ranking neighbours by the data's own scores. Every process makes every call.

A batch of queries is compared with all of its candidates in one pass over their entries. The model's
shortlists supply the candidates, unless there are few enough entities to take them all.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array, distinct_and_places
from dtn.errors import InputError
from dtn.networks.alignment import counted_entries, matching_modes, translate
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.similarity.fixed import occupied
from dtn.similarity.measures import Measure
from dtn.similarity.overlaps import DenseEntities, Entities, SparseEntities
from dtn.similarity.ranking import Found, best_in_table
from dtn.tensors.dense import DenseTensor
from dtn.tensors.ordering import run_starts, sorting_order
from dtn.tensors.sparse import SparseTensor

MOST_CANDIDATES = 1 << 18  # that one pass scores by default,
MOST_ENTRIES = 1 << 28  # and the entries that they may have together, if they are of average size
SHORTLIST_PER_NEIGHBOUR = 50  # however long those make the pass
PAIRS_AT_ONCE = 1 << 22  # of a query and a candidate
MOST_WORK_PER_CORE = 10**12  # entries that all the passes read; about an hour

_CONSTANT = 1e-13  # a variance this far under the mean square is a rounding error


def _distinct(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in ascending order, and the place of each given key among them."""
    order = sorting_order(list(keys.T))
    firsts = run_starts(list(keys[order].T))
    places = np.empty(len(keys), np.int64)
    places[order] = np.cumsum(firsts) - 1
    return keys[order[firsts]], places


class Rescorer:
    """Finds `neighbours` for so many `queries` in a tensor. Keys are positions in the model's `modes`."""

    def __init__(
        self,
        model: Factorization,
        modes: Sequence[int],
        x: Any,
        queries: int,
        neighbours: int,
        shortlist: int | None,
    ) -> None:
        if not isinstance(x, SparseTensor | DenseTensor):
            raise InputError("the data must be a sparse or a dense tensor, not one whose values are computed")
        self.neighbours = neighbours
        self.axes = [model.axes[mode] for mode in modes]
        self.modes = [matching_modes(model, x).index(mode) for mode in modes]
        self.has_unknowns = model.objective.missing
        self.entity_size = math.prod(float(n) for mode, n in enumerate(x.shape) if mode not in self.modes)
        self.x = counted_entries(model, x)

        positions = occupied(model, modes)
        count = math.prod(map(len, positions))
        affordable = min(MOST_CANDIDATES, MOST_ENTRIES * count // max(1, self.x.nnz))
        if shortlist is None:
            least = SHORTLIST_PER_NEIGHBOUR * max(neighbours, 10)
            shortlist = count if count <= affordable else max(least, affordable // max(1, queries))
        self.shortlist = shortlist
        self.everyone: Array | None = None  # every entity's key, if no shortlists are needed
        if count <= shortlist:
            self.everyone = np.stack(np.meshgrid(*positions, indexing="ij"), -1).reshape(count, len(modes))
            self.batch = max(1, PAIRS_AT_ONCE // max(1, count))
        else:
            self.batch = max(1, math.isqrt(PAIRS_AT_ONCE // shortlist), PAIRS_AT_ONCE // count)
        self._kept: tuple[Array, bool, Entities] | None = None
        self._require_feasible(queries)

    def _require_feasible(self, queries: int) -> None:
        """Each batch passes over all of a sparse tensor. Of a dense one, it reads only its candidates."""
        cores = self.x.group.sum(self.x.group.cores)
        work = queries // self.batch * self.x.nnz
        if isinstance(self.x, SparseTensor) and work > MOST_WORK_PER_CORE * cores:
            raise InputError(
                f"ranking the neighbours of {queries:,} entities by {self.x.nnz:,} entries is too large "
                f"(cores: {cores}); ask for fewer, use more processes, or leave the data out"
            )

    def _translated(self, keys: Array) -> Array:
        """The data's positions for the model's, or -1 where it lacks the label."""
        group, columns = self.x.group, []
        for column, axis, mode in zip(keys.T, self.axes, self.modes, strict=True):
            positions, places = distinct_and_places(column)
            mine = translate(positions[group.span(len(positions))], axis, self.x.axes[mode], group)
            columns.append(group.concatenate(mine)[places])
        return np.stack(columns, axis=1)

    def _entities(self, keys: Array, centred: bool) -> Entities:
        """The last ones are kept, since batches often have the same candidates."""
        about_means = centred and self.has_unknowns
        if self._kept is None or self._kept[1] != about_means or not np.array_equal(self._kept[0], keys):
            self._kept = None
            in_data = self._translated(keys)
            entities = (
                DenseEntities(self.x, self.modes, in_data)
                if isinstance(self.x, DenseTensor)
                else SparseEntities(self.x, self.modes, in_data, about_means)
            )
            self._kept = keys, about_means, entities
        return self._kept[2]

    def _centred(self, entities: Entities, asking: Array, inner: Array) -> tuple[Array, Array]:
        """The inner products and each entity's sum of squares, once every entity has lost its mean."""
        if self.has_unknowns:  # the known entries lost it before the products were taken
            means = entities.sums / np.maximum(entities.counts, 1)
        else:
            means = entities.sums / self.entity_size
            inner = inner - entities.sums[asking, None] * means
        squares = entities.squares - means * entities.sums
        return inner, np.where(squares > _CONSTANT * entities.squares, squares, 0)

    def _ranked(self, queries: Array, candidates: Array, measure: Measure, held: list[int]) -> Found:
        """An entity that is zero in the data, or constant if the measure is centred, is in no pair."""
        keys, numbers = _distinct(np.concatenate([queries, candidates]))
        asking = numbers[: len(queries)]
        entities = self._entities(keys, measure.centred)
        distinct, copies = np.unique(asking, return_inverse=True)
        inner, squares = entities.inner(distinct)[copies], entities.squares
        if measure.centred:
            inner, squares = self._centred(entities, asking, inner)
        norms, live = np.sqrt(squares), squares > 0
        allowed = live[asking, None] & live
        allowed[np.arange(len(asking)), asking] = False
        for column in held:
            allowed &= queries[:, column, None] == keys[:, column]
        merits = measure.defined(inner, norms[asking, None], norms, allowed)
        return best_in_table(merits, allowed, keys, measure, norms[asking], self.neighbours)

    def search(
        self, keys: Array, measure: Measure, held: list[int], propose: Callable[[slice, int], Found]
    ) -> Found:
        """Each key's neighbours, which have its own positions in the columns `held`, ordered by query.

        `propose(some of the keys, count)` gives the model's neighbours of those keys.
        """
        parts = [Found.none(keys.shape[1])]
        for span in threads.spans(len(keys), self.batch) if len(keys) else []:
            candidates = propose(span, self.shortlist).keys if self.everyone is None else self.everyone
            with threads.using(self.x.group.cores):
                found = self._ranked(keys[span], candidates, measure, held)
            parts.append(found._replace(queries=span.start + found.queries))
        return Found.joined(parts)
