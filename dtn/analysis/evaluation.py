"""How well a model ranks or predicts held-out entries, beside a baseline. Every process makes every call.

A query is a fiber of the held-out data along the ranked mode, and its entries are the hits. Each process
holds some of the queries and scores some of the labels, so queries go round in batches of a bounded size.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dtn.analysis import baselines
from dtn.analysis.candidates import Candidates, Keys, as_sparse, modes_of
from dtn.arrays import Array, distinct_and_places, joined_ranges
from dtn.errors import InputError, require_count
from dtn.networks.alignment import on_group, translate
from dtn.networks.core import find
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.tensors.dense import DenseTensor
from dtn.tensors.ordering import run_starts
from dtn.tensors.sparse import SparseTensor

METRICS = ("recall", "precision", "ndcg", "mrr")
BATCH_NUMBERS = 1 << 21  # in the vectors of one batch, over all processes
BLOCK_QUERIES, BLOCK_SCORES = 128, 1 << 16  # a block of scores stays in cache


class Entries(NamedTuple):
    """This process's entries at the model's positions, or at -1 where the model has no such label."""

    columns: dict[int, Array]
    values: Array

    @classmethod
    def of(cls, model: Factorization, tensor: Any) -> "Entries":
        columns = {}
        for mode, column, axis in zip(modes_of(model, tensor), tensor.columns, tensor.axes, strict=True):
            touched, ids = distinct_and_places(column)
            columns[mode] = translate(touched, axis, model.axes[mode], model.group)[ids]
        return cls(columns, tensor.values).at(~np.isnan(tensor.values))

    def at(self, which: Array) -> "Entries":
        return Entries({mode: column[which] for mode, column in self.columns.items()}, self.values[which])

    def known_in(self, modes: list[int]) -> "Entries":
        return self.at(np.all([self.columns[mode] >= 0 for mode in modes], axis=0))

    def names(self, modes: list[int]) -> Array:
        """A hash of each entry's positions in these modes."""
        return fingerprints([np.zeros(len(self.values), np.int64), *(self.columns[mode] for mode in modes)])

    def grouped(self, group: Group, placed_by: list[int], sorted_by: list[int]) -> "Entries":
        """Entries that agree in the modes `placed_by` meet on one process, in the order of their names."""
        route = Route(group, part_of(self.names(placed_by), group.size))
        arrived = Entries({m: route.send(c) for m, c in self.columns.items()}, route.send(self.values))
        return arrived.at(np.argsort(arrived.names(sorted_by), kind="stable"))


class Pairs(NamedTuple):
    """Labels of the ranked mode, each with the number of its query. The queries ascend."""

    queries: Array
    labels: Array

    def shared(self, group: Group, first_query: int) -> "Pairs":
        return Pairs(group.concatenate(self.queries + first_query), group.concatenate(self.labels))

    def within(self, span: slice) -> slice:
        return slice(*np.searchsorted(self.queries, [span.start, span.stop]))


def _expanded(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Every index in the ranges, after the number of its range."""
    return np.repeat(np.arange(len(starts)), ends - starts), joined_ranges(starts, ends - starts)


def _batches(candidates: Candidates, held: Entries, seen: Entries) -> Iterator[tuple[Array, Pairs, Pairs]]:
    """The vectors of some of this process's queries, their hits, and the labels that they have seen."""
    group, target = candidates.model.group, candidates.target
    given = [mode for mode in held.columns if mode != target]
    common = [mode for mode in given if mode in seen.columns]
    held, seen = held.grouped(group, common or given, given), seen.grouped(group, common, common)
    if not common:  # every query has seen the same labels
        labels = np.unique(group.concatenate(np.unique(seen.columns[target])))
        seen = Entries({target: labels}, np.ones(len(labels)))
    firsts = np.unique(held.names(given), return_index=True)[1]
    queries, lasts = held.at(firsts), np.append(firsts, len(held.values))[1:]
    names, wanted = seen.names(common), queries.names(common)
    lows, highs = np.searchsorted(names, wanted), np.searchsorted(names, wanted, "right")

    sizes = np.cumsum((lasts - firsts + highs - lows) * candidates.width)
    most = max(BATCH_NUMBERS // group.size, 1)
    count = group.max(1 + int(sizes[-1:].sum()) // most)
    for batch in np.split(np.arange(len(firsts)), np.searchsorted(sizes, most * np.arange(1, count))):
        keys: Keys = {mode: queries.columns[mode][batch] for mode in given}
        vectors = candidates.vectors(keys, len(batch))
        hit_queries, hits = _expanded(firsts[batch], lasts[batch])
        seen_queries, entries = _expanded(lows[batch], highs[batch])
        if habits := {m: seen.columns[m][entries] for m in candidates.habits(keys, list(seen.columns))}:
            sums, counts = candidates.summed_vectors(keys, len(batch), seen_queries, habits)
            vectors = np.where(counts[:, None], sums / counts.clip(1)[:, None], vectors)
        yield (
            vectors,
            Pairs(hit_queries, held.columns[target][hits]),
            Pairs(seen_queries, seen.columns[target][entries]),
        )


class _Popularity:
    """The baseline's one ranking of this process's candidates. Of tied labels, the first comes first."""

    def __init__(self, counts: Array) -> None:
        self.counts = counts
        # NumPy orders complex numbers by their real and then their imaginary part.
        self.standings = np.sort(1j * np.arange(len(counts)) - counts)
        self.places = np.argsort(self.standings.imag)

    def ahead(self, levels: Array, hits: Pairs, skipped: Pairs) -> Array:
        """As `_ahead`."""
        ahead, stride = np.searchsorted(self.standings, 1j * hits.labels - levels), len(self.counts) + 1
        gone = np.sort(skipped.queries * stride + self.places[skipped.labels])
        gone, firsts = gone[run_starts([gone])], hits.queries * stride
        return ahead - (np.searchsorted(gone, firsts + ahead) - np.searchsorted(gone, firsts))


def _ahead(candidates: Candidates, vectors: Array, levels: Array, hits: Pairs, skipped: Pairs) -> Array:
    """For each hit, with its score `levels`: how many of this process's labels come first, less the skipped.

    Labels are given as places among the candidates. A hit that another process holds has the next place.
    """
    from dtn.kernels.places import count_ahead

    ahead, count = np.zeros(len(levels), np.int64), int(hits.queries.max(initial=-1)) + 1

    def work(queries: slice) -> None:
        mine, asked = hits.within(queries), vectors[queries]
        rows, columns = (field[skipped.within(queries)] for field in skipped)
        for labels in threads.spans(len(candidates.positions), BLOCK_SCORES // max(1, len(asked))):
            block = np.ascontiguousarray(candidates.values(asked, labels), np.float64)
            inside = (labels.start <= columns) & (columns < labels.stop)
            block[rows[inside] - queries.start, columns[inside] - labels.start] = -np.inf
            ties = np.minimum(np.maximum(hits.labels[mine] - labels.start, 0), block.shape[1])
            count_ahead(block, hits.queries[mine] - queries.start, levels[mine], ties, ahead[mine])

    threads.each(work, threads.spans(count, min(BLOCK_QUERIES, -(-count // threads.count()))))
    return ahead


def _sums(queries: Array, ahead: Array, top: int) -> Array:
    """`METRICS`, summed over the queries, but the last over the hits. `ahead` counts no other hit."""
    order = np.lexsort((ahead, queries))
    ahead, sizes = ahead[order], np.bincount(queries)
    earlier_hits = np.arange(len(queries)) - np.searchsorted(queries, queries)
    places = ahead + earlier_hits
    gains, best_gains = ((at < top) / np.log2(at + 2) for at in (places, earlier_hits))
    found = np.bincount(queries, places < top)
    ndcg = np.bincount(queries, gains) / np.bincount(queries, best_gains)
    return np.array([(found / sizes).sum(), found.sum() / top, ndcg.sum(), (1 / (1 + ahead)).sum()])


def _batch_sums(
    candidates: Candidates, popularity: _Popularity, top: int, vectors: Array, hits: Pairs, seen: Pairs
) -> Array:
    """The metrics' sums over every process's batch: a row for the model, and one for popularity."""
    group, positions = candidates.model.group, candidates.positions
    first = int(group.counts(len(vectors))[: group.process].sum())
    vectors, hits, seen = group.concatenate(vectors), hits.shared(group, first), seen.shared(group, first)
    both = Pairs(*map(np.concatenate, zip(hits, seen, strict=True)))
    skipped = Pairs(*(field[np.argsort(both.queries, kind="stable")] for field in both))

    places, here = find(positions, hits.labels)
    levels = np.zeros((3, len(here)))
    levels[0, here] = candidates.paired_values(vectors[hits.queries[here]], places[here])
    levels[1, here], levels[2] = popularity.counts[places[here]], here
    *levels, offered = group.sum(levels)
    places, here = find(positions, skipped.labels)
    skipped = Pairs(skipped.queries[here], places[here])
    hits = Pairs(hits.queries, np.searchsorted(positions, hits.labels))
    ahead = [
        _ahead(candidates, vectors, levels[0], hits, skipped),
        popularity.ahead(levels[1], hits, skipped),
    ]
    return np.array([_sums(hits.queries, row, top) for row in np.where(offered, group.sum(ahead), np.inf)])


def _ranking(model: Factorization, held: Entries, seen: Entries | None, target: int, top: int) -> Record:
    group, name, candidates = model.group, model.modes[target], Candidates(model, target)
    for entries, what in ((held, "the held-out data"), (seen, "the data that was seen")):
        if entries and target not in entries.columns:
            raise InputError(f"{what} has no mode {name!r}")
    held = held.at(held.values > 0)
    total = group.sum(len(held.values))
    held = held.known_in([mode for mode in held.columns if mode != target])
    if not (hits := group.sum(len(held.values))):
        raise InputError("the held-out data has no positive entry whose query's labels the model knows")
    counts = baselines.totals(group, (seen or held).columns[target])
    popularity = _Popularity(counts.rows(candidates.positions, group))
    sums, queries = np.zeros((2, len(METRICS))), 0
    for batch in _batches(candidates, held, seen or held.at(np.zeros(0, int))):
        sums += _batch_sums(candidates, popularity, top, *batch)
        queries += len(batch[0])
    queries = group.sum(queries)
    ours, theirs = (Record(zip(METRICS, row.tolist(), strict=True)) for row in sums / [*[queries] * 3, hits])
    return Record(
        ours, baseline=theirs, mode=name, top=top, queries=queries, entries=hits, skipped=total - hits
    )


def _errors(model: Factorization, held: Entries, seen: Entries | None) -> Record:
    group, modes = model.group, list(range(len(model.modes)))
    if absent := [model.modes[mode] for mode in modes if mode not in held.columns]:
        raise InputError(f"the held-out data has no mode {absent[0]!r}; to score a ranking, give its mode")
    total, held = group.sum(len(held.values)), held.known_in(modes)
    if not (count := group.sum(len(held.values))):
        raise InputError("the held-out data has no entry whose labels the model knows")

    def error(predictions: Array) -> float:
        return math.sqrt(group.sum(float(np.square(predictions - held.values).sum())) / count)

    ours = model.predict(np.stack([held.columns[mode] for mode in modes], axis=1))
    theirs = baselines.offsets_alone(group, *(seen or held), held.columns, len(held.values))
    return Record(rmse=error(ours), baseline=Record(rmse=error(theirs)), entries=count, skipped=total - count)


def ranked_mode(model: Factorization, mode: str | int | None) -> int | None:
    """The mode to rank, if any. The values of a softmax model are only good for ranking its target."""
    mode = model.objective.target if mode is None else mode
    return None if mode is None else model.mode_number(mode)


def evaluate(model: Factorization, x: Any, mode: str | int | None, top: int, seen: Any) -> Record:
    """As `Model.evaluate`."""
    require_count(top)
    model, target = on_group(model, x.group), ranked_mode(model, mode)

    def entries(tensor: Any, what: str) -> Entries:
        has_gaps = model.objective.missing and isinstance(tensor, SparseTensor)
        if target is None and (has_gaps or isinstance(tensor, DenseTensor)):
            tensor = tensor.known()  # with its zeros, which are values to predict like any other
        return Entries.of(model, as_sparse(model, tensor, what))

    held = entries(x, "the held-out data")
    if model.group.any(np.isinf(held.values).any()):
        raise InputError("the held-out data has an infinite value")
    earlier = None if seen is None else entries(seen, "the data that was seen")
    found = (
        _errors(model, held, earlier) if target is None else _ranking(model, held, earlier, target, int(top))
    )
    found["baseline_from"] = "held-out" if seen is None else "seen"
    return found
