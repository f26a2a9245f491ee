"""Inner products of a tensor's own slices or fibers, for chosen pairs. Every process makes every call.

The queries go to every process, and the candidates stay where they are. Each process sums over its own
entries, so only those sums travel back.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel import memory, threads
from dtn.tensors.blocks import box_at
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

QUERY_ENTRIES = 1 << 21  # of the queries that every process holds at one time
_PIECE = 1 << 16  # entries for one call of a kernel


class Overlaps(NamedTuple):
    """Each array is (queries, candidates). A query's first candidate is the query itself."""

    inner: Array  # the inner product of the query and the candidate
    squares: Array  # the sum of the candidate's squares,
    sums: Array  # that of its values,
    counts: Array  # and the number of its entries


def _alike(columns: Sequence[Array]) -> tuple[Array, ...]:
    """Columns of one type, which a kernel can loop over."""
    kind = np.uint32 if all(column.dtype == np.uint32 for column in columns) else np.int64
    return tuple(np.ascontiguousarray(column, kind) for column in columns)


class _Tables(NamedTuple):
    """Hash tables from coordinates to values, one after another."""

    starts: Array
    codes: Array
    stored: Array

    @classmethod
    def of(cls, columns: Sequence[Array], values: Array, owners: Array, count: int) -> "_Tables":
        from dtn.kernels.overlaps import fill_tables

        # Most searches fail, and they end sooner in a table that is mostly empty.
        lengths = 1 << np.frexp(3 * np.bincount(owners, minlength=count))[1].astype(np.int64)
        starts = np.cumulative_sum(lengths, include_initial=True)
        tables = cls(starts, np.zeros(starts[-1], np.uint64), np.zeros(starts[-1]))
        fill_tables(_alike(columns), values, owners, *tables)
        return tables


class _SparseEntities:
    """The entities with these keys, numbered from 1. Number 0 stands for every other."""

    def __init__(self, x: SparseTensor, modes: Sequence[int], keys: Array, about_means: bool) -> None:
        self.x = x
        self.about_means = about_means
        self.count = len(keys) + 1
        self.fixed = [x.columns[mode] for mode in modes]
        self.free = [column for mode, column in enumerate(x.columns) if mode not in modes]
        self.numbering = _Tables.of(list(keys.T), np.arange(1.0, self.count), np.zeros(len(keys), int), 1)
        self.pieces = threads.spans(len(x.values), _PIECE)

    def numbers(self, piece: slice) -> Array:
        """The entity of each of some entries. Not collective."""
        from dtn.kernels.overlaps import look_up

        found = np.empty(piece.stop - piece.start, np.int32)
        look_up(_alike([column[piece] for column in self.fixed]), *self.numbering[1:], found)
        return found

    def rounds(self, queries: Array) -> Iterator[tuple[slice, _Tables]]:
        """Some of the distinct `queries` at a time, with a table of the entries of each."""
        group = self.x.group
        query_of = np.full(self.count, -1)
        query_of[queries] = np.arange(len(queries))
        is_query = query_of >= 0

        def entries(piece: slice) -> tuple[Array, Array]:
            numbers = self.numbers(piece)
            rows = np.flatnonzero(is_query.take(numbers))
            return piece.start + rows, query_of[numbers[rows]]

        rows, owners = map(np.concatenate, zip(*threads.each(entries, self.pieces), strict=True))
        sizes = group.sum(np.bincount(owners, minlength=len(queries)))
        for span in _spans_of_entries(sizes):
            with group.agreed():
                memory.require(group, 150 * int(sizes[span].sum()), "a query's entries on every process")
            wanted = (span.start <= owners) & (owners < span.stop)
            *columns, values = (group.concatenate(a[rows[wanted]]) for a in (*self.free, self.x.values))
            tables = group.concatenate(owners[wanted] - span.start)
            if self.about_means:
                values = values - np.bincount(tables, values)[tables] / sizes[span][tables]
            yield span, _Tables.of(columns, values, tables, span.stop - span.start)

    def sums(self, tables: _Tables, first_pairs: Array, queries: Array) -> tuple[Array, Array]:
        """This process's part of each entity's sums and of each pair's. Not collective."""
        from dtn.kernels.overlaps import add_overlaps

        def lane(first: int) -> tuple[Array, Array]:
            sums = np.zeros((self.count, 3)), np.zeros((len(queries), 2))
            for piece in self.pieces[first::lanes]:
                columns, values = _alike([column[piece] for column in self.free]), self.x.values[piece]
                add_overlaps(columns, values, self.numbers(piece), first_pairs, queries, *tables, *sums)
            return sums

        lanes = threads.count()
        entity_sums, pair_sums = zip(*threads.each(lane, range(lanes)), strict=True)
        return np.sum(entity_sums, axis=0), np.sum(pair_sums, axis=0)


class _DenseEntities:
    """The same for a dense tensor, of which only those entities are read."""

    def __init__(self, x: DenseTensor, modes: Sequence[int], keys: Array) -> None:
        self.x = x
        self.modes = modes
        self.count = len(keys) + 1
        free = [mode for mode in range(len(x.shape)) if mode not in modes]
        self.shape = [x.shape[mode] for mode in free]
        self.box = box_at([x.offset[mode] for mode in free], [x.block.shape[mode] for mode in free])
        within = keys - [x.offset[mode] for mode in modes]
        inside = ((within >= 0) & (within < [x.block.shape[mode] for mode in modes])).all(axis=1)
        # The entities of which this process's block has a part, with their keys in the block.
        self.held = dict(zip((1 + np.flatnonzero(inside)).tolist(), within[inside].tolist(), strict=True))

    def _part(self, entity: int) -> Array:
        index: list[Any] = [slice(None)] * len(self.x.shape)
        for mode, position in zip(self.modes, self.held[entity], strict=True):
            index[mode] = position
        return np.asarray(self.x.block[tuple(index)], np.float64)

    def rounds(self, queries: Array) -> Iterator[tuple[slice, Array]]:
        """Some of the `queries` at a time, with the part of each that lines up with this process's block."""
        group, length = self.x.group, math.prod(self.shape)
        for span in _spans_of_entries(np.full(len(queries), length)):
            with group.agreed():
                memory.require(group, 24 * length * len(queries[span]), "a query's entries on every process")
                values = np.zeros((len(queries[span]), *self.shape))
                for whole, entity in zip(values, queries[span].tolist(), strict=True):
                    if entity in self.held:
                        whole[self.box] = self._part(entity)
            yield span, group.sum(values)[:, *self.box].reshape(len(values), -1)

    def sums(self, values: Array, first_pairs: Array, queries: Array) -> tuple[Array, Array]:
        """This process's part of each entity's sums and of each pair's. Not collective."""
        entity_sums, pair_sums = np.zeros((self.count, 3)), np.zeros((len(queries), 2))
        for entity in self.held:
            pairs = slice(first_pairs[entity], first_pairs[entity + 1])
            if len(asking := queries[pairs]):
                part = self._part(entity).ravel()
                entity_sums[entity] = part @ part, part.sum(), len(part)
                pair_sums[pairs, 0] = values[asking] @ part
        return entity_sums, pair_sums


def _spans_of_entries(sizes: Array) -> list[slice]:
    """Consecutive queries with about QUERY_ENTRIES entries together, but at least one at a time."""
    rounds = (np.cumsum(sizes) - sizes) // QUERY_ENTRIES
    edges = [0, *(np.flatnonzero(np.diff(rounds)) + 1).tolist(), len(sizes)]
    return list(map(slice, edges, edges[1:]))


def overlaps(
    x: SparseTensor | DenseTensor, modes: Sequence[int], keys: Array, lists: Array, about_means: bool
) -> Overlaps:
    """The sums for `lists` of entities, whose rows are a query and then its candidates.

    The queries are distinct. Entity e, from 1, has the positions `keys[e - 1]` in `modes`, and 0 is padding.
    With `about_means`, a sparse entity's stored entries lose their mean before the products are taken.
    """
    entities: Any = (
        _DenseEntities(x, modes, keys)
        if isinstance(x, DenseTensor)
        else _SparseEntities(x, modes, keys, about_means)
    )
    found = np.zeros((len(Overlaps._fields), lists.size))
    width = lists.shape[1]
    for span, queries in entities.rounds(lists[:, 0]):
        candidates = lists[span].ravel()
        pairs = np.flatnonzero(candidates)
        pairs = pairs[np.argsort(candidates[pairs], kind="stable")]
        per_entity = np.bincount(candidates[pairs], minlength=entities.count)
        first_pairs = np.cumulative_sum(per_entity, include_initial=True)
        with x.group.agreed():
            entity_sums, pair_sums = entities.sums(queries, first_pairs, pairs // width)
        squares, sums, counts = x.group.sum(entity_sums)[candidates[pairs]].T
        inner, shared = x.group.sum(pair_sums).T
        if about_means:  # the query has lost its mean already
            inner = inner - shared * sums / np.maximum(counts, 1)
        found[:, span.start * width + pairs] = inner, squares, sums, counts
    return Overlaps(*found.reshape(-1, *lists.shape))
