"""The public queries: pairs, matrices, nearest neighbours and embeddings, by position."""

import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dtn.arrays import Array, position_array, real_array
from dtn.errors import InputError, require_count
from dtn.networks.explained import explained_at
from dtn.networks.factorization import Factorization
from dtn.parallel import memory, threads
from dtn.similarity.embedding import Embedding, Vectors, emptiness
from dtn.similarity.measures import Measure, default_measure, measure_named
from dtn.similarity.ranking import Found, padded, places
from dtn.similarity.search import Candidates

if TYPE_CHECKING:
    from dtn.similarity.rescoring import Rescorer

Modes = str | int | Sequence[str | int]


class Similarity:
    """The substructures of a model that have `modes` fixed and the other modes free.

    `keys` are (count, fixed modes) positions. A measure is "inner", "cosine", "euclidean", "pearson" or
    "tanimoto"; the default is cosine, but Pearson after a fit with `missing=True` or a softmax.
    Every process makes every call, with the same arguments, and gets the same answer.

    >>> model.similarity("shop", "month").modes
    ('shop', 'month')
    """

    def __init__(self, factorization: Factorization, modes: Sequence[str | int]) -> None:
        self.factorization = factorization
        self.group = factorization.group
        self.numbers = tuple(factorization.mode_number(mode) for mode in modes)
        self.axes = tuple(factorization.axes[number] for number in self.numbers)
        self.modes = tuple(axis.name for axis in self.axes)
        if len(set(self.numbers)) < len(self.numbers):
            raise InputError(f"a mode is fixed twice in {', '.join(self.modes)}")
        if not 0 < len(self.numbers) < len(factorization.axes):
            raise InputError(
                f"fix at least one of the modes {', '.join(factorization.modes)}, and leave one free"
            )
        self._embeddings: dict[bool, Embedding] = {}
        self._searched: Candidates | None = None
        self.embedding(self.measure(None).centred)

    def measure(self, name: str | None) -> Measure:
        return measure_named(default_measure(self.factorization) if name is None else name)

    def embedding(self, centred: bool) -> Embedding:
        if centred not in self._embeddings:
            with threads.using(self.group.cores):
                self._embeddings[centred] = Embedding(self.factorization, self.numbers, centred)
        return self._embeddings[centred]

    def labels(self, keys: Any) -> dict[str, list[str]]:
        """The keys' labels, by mode.

        >>> model.similarity("shop", "month").labels([[0, 1], [2, 0]])
        {'shop': ['beach', 'south'], 'month': ['Jul', 'Jan']}
        """
        columns = zip(self.axes, self._keys(keys).T, strict=True)
        return {axis.name: axis.labels.texts(column) for axis, column in columns}

    def _keys(self, keys: Any) -> Array:
        with self.group.agreed():
            keys = real_array(keys, "keys")
            keys = keys[:, None] if keys.ndim == 1 == len(self.axes) else keys
            keys = position_array(keys, tuple(axis.size for axis in self.axes), "keys")
        if self.group.size > 1:
            checksum = zlib.crc32(keys.tobytes())
            if self.group.min(checksum) != self.group.max(checksum):
                raise InputError("every process must pass the same keys")
        return keys

    def _note_zeros(self, count: int, measure: Measure) -> None:
        if count and not measure.degree:
            self.group.say(f"{count} of the keys are {_emptiness(measure)}; their scores are 0")

    def embed(self, keys: Any, *, centred: bool = False) -> Array:
        """Short vectors with the same inner products as the substructures.

        With `centred`, each substructure loses its mean first, so that cosines are Pearson correlations.

        >>> north, south = model.similarity("shop").embed([1, 2])
        >>> round(float(north @ south), 2)  # 4 * 6 for tea, and 2 * 3 for soup
        30.0
        """
        embedding = self.embedding(bool(centred))
        with threads.using(self.group.cores):
            values = embedding.vectors(self._keys(keys)).values
        return np.ldexp(values, embedding.exponent, out=values) if embedding.exponent else values

    def pairs(self, keys_a: Any, keys_b: Any, measure: str | None = None) -> Array:
        """The score of `keys_a[k]` with `keys_b[k]`, for each k.

        >>> model.similarity("shop").pairs([1, 1], [0, 2], "inner").round(2)
        array([15., 30.])
        """
        how, a, b = self.measure(measure), self._keys(keys_a), self._keys(keys_b)
        if len(a) != len(b):
            raise InputError(f"pairs need equally many keys on both sides, not {len(a)} and {len(b)}")

        def scored(a: Vectors, b: Vectors) -> tuple[Array, int]:
            return how.paired(a, b), _zeros(a, b)

        embedding = self.embedding(how.centred)
        with threads.using(self.group.cores):
            merits, zeros = zip(*embedding.map(scored, a, b), strict=True)
        self._note_zeros(sum(zeros), how)
        return how.scores(np.concatenate(merits), embedding.exponent)

    def matrix(self, keys_a: Any, keys_b: Any, measure: str | None = None) -> Array:
        """The score of each of `keys_a` (rows) with each of `keys_b` (columns).

        >>> model.similarity("shop").matrix([1], [0, 1, 2]).round(2)
        array([[0.45, 1.  , 0.89]])
        """
        how, keys_a, keys_b = self.measure(measure), self._keys(keys_a), self._keys(keys_b)
        with self.group.agreed():
            what = f"a matrix of {len(keys_a):,} by {len(keys_b):,} scores"
            memory.require(self.group, 10 * len(keys_a) * len(keys_b), what, "`top` finds the best ones")
        embedding, scores = self.embedding(how.centred), np.empty((len(keys_a), len(keys_b)))

        def fill(span: slice) -> None:
            scores[span] = how.scores(how.crossed(a.at(span), b), embedding.exponent)

        with threads.using(self.group.cores):
            a, b = embedding.vectors(keys_a), embedding.vectors(keys_b)
            threads.each(fill, threads.spans(len(keys_a), max(16, (1 << 18) // max(1, len(keys_b)))))
        self._note_zeros(_zeros(a, b), how)
        return scores

    def top(
        self,
        keys: Any,
        k: int = 10,
        measure: str | None = None,
        same: Modes = (),
        *,
        data: Any = None,
        shortlist: int | None = None,
    ) -> tuple[Array, Array]:
        """The k best other entities for each key, best first: (count, k, fixed modes) keys and their scores.

        Candidates have the query's own position in the modes `same`. Of tied ones, the smaller key is first.
        If there are fewer than k the arrays are narrower, and a query that has fewer than another is
        padded with keys of -1 and the worst score, an infinity.

        With `data`, the scores in that tensor rank the candidates. The model proposes `shortlist` of them
        for each key; by default as many as is cheap, which is often all.

        >>> keys, scores = model.similarity("shop").top([1], k=2)
        >>> keys.tolist(), scores.round(2).tolist()
        ([[[2], [0]]], [[0.89, 0.45]])
        """
        how, keys, held = self.measure(measure), self._keys(keys), self.held_columns(same)
        with threads.using(self.group.cores):
            vectors = self.embedding(how.centred).vectors(keys)
        rescorer = self.rescorer(data, shortlist, k, len(keys))
        if not vectors.live.all() and (rescorer is None or rescorer.everyone is None):
            raise InputError(
                f"{self.name(keys[vectors.live.argmin()])} is {_emptiness(how)}, so nothing is similar to it"
            )
        return self.nearest(keys, vectors, k, how, held, rescorer)

    def explained(self, keys: Array) -> Array | None:
        """The share of each slice that the fit explained; None for fibers, or if the model does not say."""
        if len(self.numbers) > 1:
            return None
        return explained_at(self.factorization, self.numbers[0], keys[:, 0])

    def name(self, key: Array) -> str:
        """One key as a message spells it, such as dest='LAX'."""
        return " ".join(f"{mode}={texts[0]!r}" for mode, texts in self.labels([key]).items())

    def rescorer(self, data: Any, shortlist: int | None, k: int, queries: int) -> "Rescorer | None":
        """What ranks the shortlists of so many queries in `data`, if there is any."""
        require_count(k, "the number of neighbours")
        if data is None:
            if shortlist is not None:
                raise InputError("a shortlist is ranked by the data, so it needs `data`")
            return None
        from dtn.io.objects import as_tensor
        from dtn.similarity.rescoring import Rescorer

        if shortlist is not None:
            require_count(shortlist, "the length of the shortlist", least=k)
        return Rescorer(self.factorization, self.numbers, as_tensor(data, self.group), queries, k, shortlist)

    def held_columns(self, same: Modes) -> list[int]:
        """The columns of a key that hold the modes `same`."""
        modes = [same] if isinstance(same, str | int | np.integer) else same
        numbers = {self.factorization.mode_number(mode) for mode in modes}
        if not numbers < set(self.numbers):
            raise InputError(f"`same` must be some, but not all, of the fixed modes {', '.join(self.modes)}")
        return sorted(map(self.numbers.index, numbers))

    def _candidates(self, embedding: Embedding, held: Mapping[int, int]) -> Candidates:
        """The last search's candidates are kept, with their index."""
        candidates = self._searched
        if not candidates or (candidates.embedding, candidates.held) != (embedding, held):
            self._searched = candidates = Candidates(embedding, held)
        return candidates

    def nearest(
        self,
        keys: Array,
        vectors: Vectors,
        k: int,
        how: Measure,
        held: list[int],
        rescorer: "Rescorer | None",
    ) -> tuple[Array, Array]:
        """`top`, for keys that are checked, embedded and live."""
        if rescorer is None:
            best, merits = padded(self._search(keys, vectors, k, how, held), len(keys))
            return best, how.scores(merits, self.embedding(how.centred).exponent)

        def propose(span: slice, count: int) -> Found:
            return self._search(keys[span], vectors.at(span), count, how, held)

        best, merits = padded(rescorer.search(keys, how, held, propose), len(keys))
        return best, how.scores(merits, 0)

    def _search(self, keys: Array, vectors: Vectors, k: int, how: Measure, held: list[int]) -> Found:
        """The model's own k neighbours of each key, ordered by query."""
        order = np.lexsort(keys.T[held]) if held else np.arange(len(keys))
        changes = np.flatnonzero(np.diff(keys[order][:, held], axis=0).any(axis=1)) + 1
        searches = np.split(order, changes)  # the queries of one search have the same candidates
        embedding = self.embedding(how.centred)
        sample = Candidates(embedding, dict.fromkeys(held, 0))
        sample.require_feasible(len(keys), len(searches))
        k = min(int(k), sample.count)
        with self.group.agreed():
            needed = 16 * (keys.shape[1] + 3) * (2 + self.group.cores) * len(keys) * k
            memory.require(self.group, needed, f"finding {k:,} neighbours of {len(keys):,} keys")
        parts = [Found.none(keys.shape[1])]
        for rows in searches if len(keys) else []:
            candidates = self._candidates(embedding, {column: int(keys[rows[0], column]) for column in held})
            with threads.using(self.group.cores):
                found = candidates.search(vectors.at(rows), how, k + 1)
            found = found.at(np.flatnonzero((found.keys != keys[rows[found.queries]]).any(axis=1)))
            found = found.at(places(found.queries) < k)
            parts.append(found._replace(queries=rows[found.queries]))
        found = Found.joined(parts)
        return found.at(np.argsort(found.queries, kind="stable")) if held else found


def _zeros(*parts: Vectors) -> int:
    return sum(len(part.live) - int(np.count_nonzero(part.live)) for part in parts)


def _emptiness(measure: Measure) -> str:
    return f"{emptiness(measure.centred)} in the model, to within rounding"
