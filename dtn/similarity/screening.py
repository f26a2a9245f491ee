"""Finding, by matrix products, the few candidates that could enter a ranking.

A screen allows for its own rounding errors, so it drops nothing that belongs, and the search is exact.
"""

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads
from dtn.similarity.embedding import Vectors
from dtn.similarity.ranking import Block, Ranking

TILE_ENTRIES = 1 << 18  # pairs in one product, which stays in the cache
_TILE_QUERIES = 1024
_TILE_ROWS = 1 << 16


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
    A query that needs more than 1 skips the tile.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.order = np.argsort(-block.vectors.norms)
        self.norms = block.vectors.norms[self.order]
        self.directions = np.empty(block.vectors.values.shape, np.float32)
        for span in threads.spans(len(self.order), TILE_ENTRIES // self.directions.shape[1]):
            self.directions[span] = _directions(block.vectors.at(self.order[span]))

    def search(self, ranking: Ranking) -> None:
        everyone = np.arange(len(ranking.bar))
        for span in threads.spans(len(everyone), _TILE_QUERIES):
            self._search(ranking, everyone[span])

    def _tiles(self, ranking: Ranking, queries: int) -> list[slice]:
        """A short first tile, which sets the bar cheaply, and the others."""
        total, rows = len(self.order), min(_TILE_ROWS, TILE_ENTRIES // queries)
        first = min(total, max(rows // 32, 16 * ranking.count))
        tiles = [slice(at, min(total, at + rows)) for at in range(first, total, rows)]
        if ranking.measure.degree < 2:
            # Long vectors win only inner products. Otherwise a mixed order raises the bar soonest.
            tiles = [tiles[k] for k in np.argsort(np.arange(len(tiles)) * 0.6180339887 % 1).tolist()]
        return [slice(0, first), *tiles]

    def _cosines_needed(self, ranking: Ranking, queries: Array, tiles: list[slice]) -> Array:
        """(tiles, queries) cosines, under which no candidate of the tile reaches the query's bar."""
        measure, bar, a = ranking.measure, ranking.bar[queries], ranking.queries.norms[queries]
        high, low = self.norms[[[tile.start for tile in tiles], [tile.stop - 1 for tile in tiles]]][..., None]
        norms = np.stack(np.broadcast_arrays(high, low, measure.easiest_norm(bar, a).clip(low, high)))
        needed = measure.cosine_needed(bar, a, norms).min(axis=0) - _rounding(ranking.queries, np.float32)
        return needed.clip(-2, 2).astype(np.float32)

    def _scan(self, ranking: Ranking, tile: slice, queries: Array) -> None:
        rows = self.order[tile]
        scan(ranking, Block(self.block.keys[rows], self.block.vectors.at(rows)), queries)

    def _search(self, ranking: Ranking, queries: Array) -> None:
        directions = _directions(ranking.queries.at(queries))
        first, *tiles = self._tiles(ranking, len(queries))
        self._scan(ranking, first, queries)
        done = 0
        while some := tiles[done : done + min(1 + done, 32)]:
            done += len(some)
            askers, rows = [], []
            for tile, needed in zip(some, self._cosines_needed(ranking, queries, some), strict=True):
                asking, asked = np.flatnonzero(needed <= 1), directions
                if not len(asking):
                    continue
                if len(asking) < len(queries):
                    asked, needed = directions[asking], needed[asking]
                hits = np.flatnonzero(self.directions[tile] @ asked.T >= needed)
                if 16 * len(hits) > (tile.stop - tile.start) * len(queries):  # float32 cannot tell them apart
                    self._scan(ranking, tile, queries[asking])
                elif len(hits):
                    row, query = np.divmod(hits, len(asking))
                    askers.append(asking[query])
                    rows.append(row + tile.start)
            if rows:
                ranking.offer(self.block, queries[np.concatenate(askers)], self.order[np.concatenate(rows)])
