"""Inner products of a tensor's own slices or fibers. Every process makes every call.

The queries go to every process, and the candidates stay where they are. Each process sums over its own
entries, so only those sums travel back.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel import memory, threads
from dtn.parallel.routing import fingerprints
from dtn.tensors.blocks import box_at
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

QUERY_ENTRIES = 1 << 21  # of the queries that every process holds at one time
PIECE = 1 << 15  # entries that are handled at one time

_MOST_LANES = 8  # threads, each of which needs a table of sums of its own


class Entities(ABC):
    """The substructures of `x` at (count, fixed modes) `keys`. One whose key holds -1 has no entries."""

    x: Any
    squares: Array  # each one's sum of squares,
    sums: Array  # its sum,
    counts: Array  # and the number of its stored entries

    @abstractmethod
    def _local_inner(self, queries: Array) -> Array:
        """This process's part of `inner`."""

    def inner(self, queries: Array) -> Array:
        """(queries, count) inner products, of the entities with these distinct numbers and every entity."""
        group, sizes = self.x.group, self.counts[queries]
        rounds = (np.cumsum(sizes) - sizes) // QUERY_ENTRIES
        parts = []
        for some in np.split(queries, np.flatnonzero(np.diff(rounds)) + 1):
            with group.agreed():
                memory.require(
                    group, 128 * int(self.counts[some].sum()), "a query's entries on every process"
                )
            parts.append(group.sum(self._local_inner(some)).T)
        return np.concatenate(parts)


def _alike(columns: Sequence[Array]) -> tuple[Array, ...]:
    """Columns of one type, which a kernel can loop over."""
    kind = np.uint32 if all(column.dtype == np.uint32 for column in columns) else np.int64
    return tuple(np.ascontiguousarray(column, kind) for column in columns)


def _index(columns: Sequence[Array]) -> tuple[tuple[Array, Array, np.uint64, Array], Array]:
    """An index of the columns' rows as the kernels take it, and the row that each of its items stands for."""
    codes = fingerprints(list(columns))
    order = np.argsort(codes)
    codes = codes[order]
    bits = (2 * len(codes) + 1).bit_length()  # so that most buckets are empty
    shift = np.uint64(64 - bits)
    buckets = np.zeros((1 << bits) + 1, np.uint32)
    np.cumsum(np.bincount((codes >> shift).view(np.int64), minlength=1 << bits), out=buckets[1:])
    marks = np.zeros(4 << bits, bool)
    marks[codes & np.uint64(len(marks) - 1)] = True
    return (codes, buckets, shift, np.packbits(marks, bitorder="little")), order


class SparseEntities(Entities):
    """With `about_means`, each entity's stored entries lose their mean before products are taken."""

    def __init__(self, x: SparseTensor, modes: Sequence[int], keys: Array, about_means: bool) -> None:
        from dtn.kernels.overlaps import number_entries

        self.x = x
        self.free = [column for mode, column in enumerate(x.columns) if mode not in modes]
        pieces = threads.spans(len(x.values), PIECE)
        lanes = min(threads.count(), _MOST_LANES)
        self.lanes = [pieces[lane::lanes] for lane in range(lanes)]
        self.numbers = np.empty(len(x.values), np.int32)  # the entity of each entry, or -1
        index, entities = _index(list(keys.T))

        def number(lane: list[slice]) -> Array:
            totals = np.zeros((len(keys), 3))
            for piece in lane:
                fixed = _alike([x.columns[mode][piece] for mode in modes])
                number_entries(fixed, x.values[piece], index, entities, self.numbers[piece], totals)
            return totals

        self.squares, self.sums, self.counts = x.group.sum(np.sum(threads.each(number, self.lanes), axis=0)).T
        self.means = self.sums / np.maximum(self.counts, 1) if about_means else np.zeros(len(keys))

    def _entries_of(self, entities: Array) -> Array:
        """The rows of this process's entries that belong to these entities."""
        wanted = np.zeros(len(self.sums) + 1, bool)  # the last place serves the number -1
        wanted[entities] = True

        def rows(piece: slice) -> Array:
            return piece.start + np.flatnonzero(wanted.take(self.numbers[piece]))

        return np.concatenate(threads.each(rows, threads.spans(len(self.numbers), PIECE)))

    def _local_inner(self, queries: Array) -> Array:
        from dtn.kernels.overlaps import add_overlaps

        rows = self._entries_of(queries)
        arrays = (*self.free, self.numbers, self.x.values)
        *columns, owners, values = (self.x.group.concatenate(array[rows]) for array in arrays)
        place_of = np.zeros(len(self.sums), np.uint32)
        place_of[queries] = np.arange(len(queries))
        index, order = _index(columns)
        postings = place_of[owners[order]], (values - self.means[owners])[order]

        def products(lane: list[slice]) -> Array:
            inner = np.zeros((len(self.sums), len(queries)))
            for piece in lane:
                free = _alike([column[piece] for column in self.free])
                add_overlaps(
                    free, self.x.values[piece], self.numbers[piece], self.means, index, *postings, inner
                )
            return inner

        return reduce(np.add, threads.each(products, self.lanes))


class DenseEntities(Entities):
    """Only these entities are read."""

    def __init__(self, x: DenseTensor, modes: Sequence[int], keys: Array) -> None:
        self.x = x
        self.modes = modes
        free = [mode for mode in range(len(x.shape)) if mode not in modes]
        self.shape = [x.shape[mode] for mode in free]
        self.part_shape = [x.block.shape[mode] for mode in free]  # of an entity's part in this block
        self.box = box_at([x.offset[mode] for mode in free], self.part_shape)
        self.keys = keys - [x.offset[mode] for mode in modes]
        inside = (self.keys >= 0) & (self.keys < [x.block.shape[mode] for mode in modes])
        self.held = np.logical_and.reduce(inside, axis=1)
        totals = np.zeros((3, len(keys)))
        with x.group.agreed():
            for entities, parts in self._parts(np.arange(len(keys))):
                totals[:2, entities] = np.vecdot(parts, parts), parts.sum(axis=1)
                totals[2, entities] = parts.shape[1]
        self.squares, self.sums, self.counts = x.group.sum(totals)

    def _read(self, keys: Array) -> Any:
        block = self.x.block
        if isinstance(block, np.ndarray):
            return np.moveaxis(block, self.modes, range(len(self.modes)))[tuple(keys.T)]
        fixed = [dict(zip(self.modes, key, strict=True)) for key in keys.tolist()]
        return [block[tuple(key.get(mode, slice(None)) for mode in range(len(block.shape)))] for key in fixed]

    def _parts(self, entities: Array) -> Iterator[tuple[Array, Array]]:
        """A few at a time: the places of those entities that are in this process's block, and their parts."""
        places, length = np.flatnonzero(self.held[entities]), math.prod(self.part_shape)
        for span in threads.spans(len(places), max(8, PIECE // max(1, length))):
            parts = np.asarray(self._read(self.keys[entities[places[span]]]), np.float64)
            yield places[span], parts.reshape(len(parts), length)

    def _local_inner(self, queries: Array) -> Array:
        group, whole = self.x.group, np.zeros((len(queries), *self.shape))
        with group.agreed():
            for places, parts in self._parts(queries):
                whole[:, *self.box][places] = parts.reshape(len(parts), *self.part_shape)
        asked = group.sum(whole)[:, *self.box].reshape(len(queries), math.prod(self.part_shape))
        inner = np.zeros((len(self.sums), len(queries)))
        with group.agreed():
            for entities, parts in self._parts(np.arange(len(inner))):
                inner[entities] = parts @ asked.T
        return inner
