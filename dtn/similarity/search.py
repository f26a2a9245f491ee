"""Exact search over candidates that are made a block at a time, and split over processes and threads."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice, product

import numpy as np

from dtn.errors import InputError
from dtn.networks.factorization import BATCH_ENTRIES
from dtn.parallel import memory, threads
from dtn.parallel.routing import Route
from dtn.similarity.embedding import Embedding, Vectors
from dtn.similarity.fixed import Choices
from dtn.similarity.measures import Measure
from dtn.similarity.ranking import Block, Found, Ranking
from dtn.similarity.screening import NormIndex, scan

INDEX_BYTES = 1 << 29  # the most that a process keeps between searches
WORK_PER_CORE = 10**14  # multiplications; about an hour
LEAST_INDEXED = 1 << 11  # fewer candidates are simply scanned
_MANY_QUERIES = 32  # these repay an index that is used once


class Candidates:
    """Every entity with stored rows whose key has the positions in `held`, by column.

    Each process takes its own rows of the longest fixed core, with every choice from the other cores.
    Every process makes every call.
    """

    def __init__(self, embedding: Embedding, held: Mapping[int, int]) -> None:
        self.embedding = embedding
        self.held = held
        self.group = embedding.group
        counts = [core.count(held) for core in embedding.fixed]
        self.order = sorted(range(len(counts)), key=counts.__getitem__)  # the longest core is last
        self.counts = [counts[k] for k in self.order]
        self.count = math.prod(counts)
        self.key_length = sum(len(core.columns) for core in embedding.fixed)
        self._indexes: list[NormIndex] | None = None

    def _block_shape(self, counts: list[int]) -> list[int]:
        """How many rows of each core a block takes, so that none of its arrays is large. Not collective."""
        embedding, entities = self.embedding, BATCH_ENTRIES // self.embedding.length
        allowed = max(2 * BATCH_ENTRIES, embedding.grid_plan(self.order, [1] * len(counts)).largest)
        while True:
            shape: list[int] = []
            for count in reversed(counts):
                shape.insert(0, max(1, min(count, entities // math.prod(shape))))
            if embedding.grid_plan(self.order, shape).largest <= allowed:
                return shape
            entities //= 2

    def require_feasible(self, queries: int, searches: int = 1) -> None:
        """Refuse `searches` searches, of `queries` queries in all, if they could not finish."""
        shape, length = self._block_shape(self.counts), self.embedding.length
        making = self.embedding.grid_plan(self.order, shape).work // math.prod(shape)
        # Handling a candidate takes as long as 400 multiplications; screening runs in float32, at full speed.
        work = self.count * (searches * (400 + making) + queries * (8 + length) // 4)
        if work > WORK_PER_CORE * (cores := self.group.sum(self.group.cores)):
            raise InputError(
                f"a search of {self.count:,} candidates is too large (queries: {queries:,}, cores: {cores}); "
                "fix fewer modes, hold some to the query's own label with `same`, or use more processes"
            )

    @cached_property
    def _choices(self) -> list[Choices]:
        return [self.embedding.fixed[k].choices(self.held, whole=k != self.order[-1]) for k in self.order]

    def _blocks(self, lane: int, lanes: int) -> Iterator[Block]:
        """One thread's share of this process's candidates. Not collective."""
        choices, counts = self._choices, [len(part.rows) for part in self._choices]
        spans = map(threads.spans, counts, self._block_shape(counts))
        for picks in islice(product(*spans), lane, None, lanes) if all(counts) else ():
            rows = [part.rows[pick] for part, pick in zip(choices, picks, strict=True)]
            keys = np.empty((*map(len, rows), self.key_length), np.int64)
            for axis, (part, pick) in enumerate(zip(choices, picks, strict=True)):
                for column, positions in zip(part.columns, part.positions[pick].T, strict=True):
                    keys[..., column] = positions.reshape(-1, *[1] * (len(rows) - 1 - axis))
            vectors = self.embedding.grid(self.order, rows)
            block = Block(keys.reshape(-1, self.key_length), vectors)
            if not vectors.live.all():
                live = np.flatnonzero(vectors.live)
                block = Block(block.keys[live], vectors.at(live))
            yield block

    def _index(self, lane: int, lanes: int) -> NormIndex | None:
        blocks = list(self._blocks(lane, lanes))
        if not blocks:
            return None
        whole = Block(np.concatenate([b.keys for b in blocks]), Vectors.joined([b.vectors for b in blocks]))
        blocks.clear()
        return NormIndex(whole)

    def search(self, queries: Vectors, measure: Measure, count: int) -> Found:
        """The `count` best candidates for each live query, the same on every process."""
        lanes, everyone = threads.count(), np.arange(len(queries.norms))
        mine = math.prod(len(part.rows) for part in self._choices)
        needed = mine * (12 * self.embedding.length + 8 * self.key_length + 25)
        fits = needed <= min(INDEX_BYTES, memory.allowance(self.group) // 8)
        if self._indexes is None and mine >= LEAST_INDEXED and fits:
            self._indexes = list(filter(None, threads.each(lambda k: self._index(k, lanes), range(lanes))))

        def new_ranking() -> Ranking:
            return Ranking(queries, measure, count, self.key_length)

        def indexed(index: NormIndex) -> Found:
            index.search(ranking := new_ranking())
            return ranking.best()

        def streamed(lane: int) -> Found:
            ranking = new_ranking()
            for block in self._blocks(lane, lanes):
                if len(everyone) >= _MANY_QUERIES and len(block.keys) >= LEAST_INDEXED:
                    NormIndex(block).search(ranking)
                else:
                    scan(ranking, block, everyone)
            return ranking.best()

        parts = (
            threads.each(indexed, self._indexes) if self._indexes else threads.each(streamed, range(lanes))
        )
        found = parts[0] if len(parts) == 1 else Found.joined(parts).best(count)
        return found if self.group.size == 1 else self._merged(found, len(everyone), count)

    def _merged(self, found: Found, queries: int, count: int) -> Found:
        """The best of every process's candidates. Each process merges the lists of some of the queries."""
        route = Route(self.group, found.queries * self.group.size // queries)
        mine = Found(*map(route.send, found)).best(count)
        return Found(*map(self.group.concatenate, mine))
