"""Finding, by matrix products, the few candidates that could enter a ranking.

A screen allows for its own rounding errors, so it drops nothing that belongs, and the search is exact.
"""

from bisect import bisect_left
from functools import cached_property
from operator import neg

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads
from dtn.similarity.embedding import Vectors
from dtn.similarity.ranking import Block, Ranking

TILE_ENTRIES = 1 << 19  # pairs in one product, which stays in the cache
CODED_ENTRIES = 1 << 21  # a smaller index is read from the cache, and not worth loading Numba for
_CODED_QUERIES = 4  # more than this share one pass over the float32 vectors
_TILE_QUERIES = 1024
_TILE_ROWS = 1 << 15


def _rounding(vectors: Vectors, dtype: type) -> float:
    """A bound on the error of a cosine that is computed in this type."""
    return (vectors.values.shape[1] + 8) * float(np.finfo(dtype).eps)


def scan(ranking: Ranking, block: Block, queries: Array) -> None:
    """Screen a block for some of the ranking's queries, in float64 and with no preparation."""
    merit, candidates, count = ranking.measure.merit, block.vectors, ranking.count
    if not len(block.keys):
        return
    for span in threads.spans(len(queries), TILE_ENTRIES // len(block.keys)):
        asking = queries[span]
        asked = ranking.queries.at(asking)
        inner, a, b = asked.values @ candidates.values.T, asked.norms[:, None], candidates.norms
        error = _rounding(asked, np.float64) * a * b
        most = merit(inner + error, a, b)
        hits = most >= ranking.bar[asking, None]
        if np.count_nonzero(hits) > 4 * count * len(asking):
            ranking.raise_bar(asking, np.partition(merit(inner - error, a, b), -count)[:, -count])
            hits = most >= ranking.bar[asking, None]
        if hits.any():
            query, row = np.divmod(np.flatnonzero(hits), len(b))
            ranking.offer(block, asking[query], row)


def _directions(vectors: Vectors) -> Array:
    out = np.empty(vectors.values.shape, np.float32)
    return np.divide(vectors.values, vectors.norms[:, None], out=out, casting="same_kind")


class NormIndex:
    """A block's unit vectors in float32, longest original first.

    The norms in a tile are then close, so each query needs a known cosine there, whatever the measure.
    A query that needs more than 1 skips the tile. A tile is a row (start, stop) of an array.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.order = np.argsort(-block.vectors.norms)
        self.norms = block.vectors.norms[self.order]
        self.directions = np.empty(block.vectors.values.shape, np.float32)
        for span in threads.spans(len(self.order), TILE_ENTRIES // block.vectors.values.shape[1]):
            self.directions[span] = _directions(block.vectors.at(self.order[span]))

    def search(self, ranking: Ranking) -> None:
        everyone = np.arange(len(ranking.bar))
        coded = len(everyone) <= _CODED_QUERIES and self.directions.size >= CODED_ENTRIES
        screen = self._screen_by_codes if coded else self._screen_by_products
        for span in threads.spans(len(everyone), _TILE_QUERIES):
            queries = everyone[span]
            directions, tiles = _directions(ranking.queries.at(span)), self._tiles(ranking, queries)
            self._scan(ranking, slice(*tiles[0]), queries)
            done = 1
            while len(some := tiles[done : done + (7 * done - 6 if coded else min(done, 32))]):
                done += len(some)  # the rounds grow, because the bar rises ever more slowly
                screen(ranking, queries, directions, some, self._cosines_needed(ranking, queries, some))

    def _tiles(self, ranking: Ranking, queries: Array) -> Array:
        """A short first tile, which sets the bar cheaply, and the others."""
        total, rows = len(self.order), min(_TILE_ROWS, max(1, TILE_ENTRIES // len(queries)))
        short, first = min(total, max(rows // 32, 16 * ranking.count)), 0
        longest_win = ranking.measure.degree == 2
        if not longest_win:  # then a vector about as long as the query is a better guess
            typical = ranking.queries.norms[queries].mean()
            first = min(total - short, bisect_left(self.norms, -typical, key=neg))
        edges = np.r_[0:first:rows, first, first + short : total : rows, total]
        tiles = np.roll(np.stack([edges[:-1], edges[1:]], axis=1), -len(range(0, first, rows)), axis=0)
        if not longest_win:  # and a mixed order raises the bar soonest
            tiles[1:] = tiles[1 + np.argsort(np.arange(len(tiles) - 1) * 0.6180339887 % 1)]
        return tiles

    def _cosines_needed(self, ranking: Ranking, queries: Array, tiles: Array) -> Array:
        """(tiles, queries) cosines, under which no candidate of the tile reaches the query's bar."""
        measure, bar, a = ranking.measure, ranking.bar[queries], ranking.queries.norms[queries]
        high, low = self.norms[tiles[:, :1]], self.norms[tiles[:, 1:] - 1]
        needed = measure.least_cosine(bar, a, low, high) - _rounding(ranking.queries, np.float32)
        return needed.clip(-2, 2).astype(np.float32)

    def _scan(self, ranking: Ranking, places: Array | slice, queries: Array) -> None:
        rows = self.order[places]
        scan(ranking, Block(self.block.keys[rows], self.block.vectors.at(rows)), queries)

    def _screen_by_products(
        self, ranking: Ranking, queries: Array, directions: Array, tiles: Array, cosines: Array
    ) -> None:
        askers, places = [], []
        for (start, stop), needed in zip(tiles.tolist(), cosines, strict=True):
            asking, asked = np.flatnonzero(needed <= 1), directions
            if not len(asking):
                continue
            if len(asking) < len(queries):
                asked, needed = directions[asking], needed[asking]
            hits = np.flatnonzero(self.directions[start:stop] @ asked.T >= needed)
            if 16 * len(hits) > (stop - start) * len(queries):  # too many to score one by one
                self._scan(ranking, slice(start, stop), queries[asking])
            elif len(hits):
                place, query = np.divmod(hits, len(asking))
                askers.append(asking[query])
                places.append(place + start)
        if places:
            ranking.offer(self.block, queries[np.concatenate(askers)], self.order[np.concatenate(places)])

    @cached_property
    def _codes(self) -> tuple[Array, float]:
        """The directions in a quarter of the bytes, and a bound on what that does to a cosine."""
        from dtn.kernels.screening import PANEL, encode

        rows, length = self.block.vectors.values.shape
        codes = np.zeros((-(-rows // PANEL), length + -length % 4, PANEL), np.int8)
        return codes, encode(self.directions, codes) + 2 * _rounding(self.block.vectors, np.float32)

    def _screen_by_codes(
        self, ranking: Ranking, queries: Array, directions: Array, tiles: Array, cosines: Array
    ) -> None:
        """For a few queries, whose time goes to reading memory."""
        from dtn.kernels.screening import rows_reaching

        codes, slack = self._codes
        hits, padded = np.empty(len(tiles) * _TILE_ROWS, np.int64), np.zeros(codes.shape[1], np.float32)
        for k, direction in enumerate(directions):
            padded[: len(direction)] = direction
            count = rows_reaching(codes, slack, self.directions, padded, tiles, cosines[:, k].copy(), hits)
            for span in threads.spans(count, _TILE_ROWS):
                self._scan(ranking, hits[span], queries[k : k + 1])
