"""Every entity's neighbours, or its embedding, as batches of a table's columns.

Every process makes every call and takes every batch; only process 0's batches have rows.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.factorization import BATCH_ENTRIES
from dtn.parallel import threads
from dtn.similarity.embedding import Embedding, Vectors, emptiness
from dtn.similarity.fixed import occupied
from dtn.similarity.queries import Modes, Similarity
from dtn.similarity.search import Candidates

MOST_EXPORTED = 10**11  # numbers in a table of embeddings


def _entities(
    embedding: Embedding, positions: list[Array], slowest: list[int], batch: int
) -> Iterator[tuple[Array, Vectors]]:
    """The live entities in at least one batch, in order of their keys, by the columns `slowest` first."""
    order = slowest + [column for column in range(len(positions)) if column not in slowest]
    sizes, zeros = [len(positions[column]) for column in order], 0
    for start in range(0, max(1, count := math.prod(sizes)), batch):
        keys = np.empty((min(batch, count - start), len(order)), np.int64)
        if count:
            for column, rows in zip(
                order, np.unravel_index(start + np.arange(len(keys)), sizes), strict=True
            ):
                keys[:, column] = positions[column][rows]
        with threads.using(embedding.group.cores):
            vectors = embedding.vectors(keys)
        live = np.flatnonzero(vectors.live)
        zeros += len(keys) - len(live)
        yield keys[live], vectors.at(live)
    if zeros:
        embedding.group.say(
            f"left out {zeros} of {count}, which are {emptiness(embedding.centred)} in the model"
        )


def _table(similarity: Similarity, keys: dict[str, Array], numbers: dict[str, Array]) -> dict[str, Any]:
    """Columns of labels for each of the `keys`, named with its prefix, and then the `numbers`."""
    rows = slice(None if similarity.group.process == 0 else 0)
    columns = [
        (prefix + axis.name, axis.labels.packed(part[rows, column]))
        for prefix, part in keys.items()
        for column, axis in enumerate(similarity.axes)
    ]
    table: dict[str, Any] = {}
    for name, column in [*columns, *((name, values[rows]) for name, values in numbers.items())]:
        while name in table:  # a mode may be called "score"
            name += "_"
        table[name] = column
    return table


def neighbours(
    similarity: Similarity,
    k: int = 10,
    measure: str | None = None,
    same: Modes = (),
    data: Any = None,
    shortlist: int | None = None,
) -> Iterator[dict[str, Any]]:
    """A row for each entity and neighbour: MODE..., similar_MODE..., place (from 1) and score.

    If the model knows how well it explains them, `explained` and `similar_explained` follow.
    """
    how, held = similarity.measure(measure), similarity.held_columns(same)
    embedding = similarity.embedding(how.centred)
    positions = occupied(similarity.factorization, similarity.numbers)
    count = math.prod(map(len, positions))
    rescorer = similarity.rescorer(data, shortlist, k, count)
    batch = max(1, min(BATCH_ENTRIES // k, 8 * BATCH_ENTRIES // embedding.length))
    searches = count // batch + math.prod(len(positions[column]) for column in held)
    Candidates(embedding, dict.fromkeys(held, 0)).require_feasible(count, searches)
    for keys, vectors in _entities(embedding, positions, held, batch):
        best, scores = similarity.nearest(keys, vectors, k, how, held, rescorer)
        query, place = np.nonzero(best[:, :, 0] >= 0)
        both = {"": keys[query], "similar_": best[query, place]}
        numbers = {"place": place + 1, "score": scores[query, place]}
        for prefix, entities in both.items():
            if (shares := similarity.explained(entities)) is not None:
                numbers[f"{prefix}explained"] = shares
        yield _table(similarity, both, numbers)


def embeddings(similarity: Similarity, measure: str | None = None) -> Iterator[dict[str, Any]]:
    """A row for each entity: MODE..., e1, e2, .... For Pearson, the vectors are centred."""
    embedding = similarity.embedding(similarity.measure(measure).centred)
    positions = occupied(similarity.factorization, similarity.numbers)
    if (count := math.prod(map(len, positions))) * embedding.length > MOST_EXPORTED:
        raise InputError(f"{count:,} embeddings of {embedding.length:,} numbers are too many to write")
    for keys, vectors in _entities(embedding, positions, [], max(1, 4 * BATCH_ENTRIES // embedding.length)):
        values = np.ldexp(vectors.values, embedding.exponent)
        yield _table(similarity, {"": keys}, {f"e{n}": column for n, column in enumerate(values.T, 1)})
