"""The entries that a model explains worst, absent ones included. Every process makes every call."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from dtn.analysis.peaks import Peaks
from dtn.analysis.ranking import Ranking, contenders
from dtn.arrays import Array
from dtn.fitting.residuals import Piece, residuals
from dtn.networks.factorization import Factorization
from dtn.parallel.routing import fingerprints

MEASURES: tuple[str, ...] = ("absolute", "relative")
FIELDS: tuple[str, ...] = ("data", "model", "residual", "relative")

_NOISE = 1e-6  # as a part of the model's norm, what the search for absent entries takes as zero


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, or 0 where the whole is 0."""
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


class _EntryRanker:
    """An entry's relative residual is |x - m| / (|m| + typical), so that it is finite where m is zero."""

    def __init__(self, typical: float, top: int, by: str) -> None:
        self.typical = typical
        self.top = top
        self.by = by

    def scores(self, data: Array, fitted: Array, by: str) -> Array:
        residual = np.abs(data - fitted)
        return residual if by == "absolute" else ratio(residual, np.abs(fitted) + self.typical)

    def ranked(self, piece: Piece) -> Ranking:
        """The piece's entries must be in lexicographic order, for ties."""
        positions, data, fitted = piece
        scores = self.scores(data, fitted, self.by).ravel()
        kept = contenders(scores, self.top)
        places = np.unravel_index(kept, data.shape if data.size else (1,))
        keys = np.stack(
            [np.broadcast_to(column, data.shape)[places] for column in positions], 1, dtype=np.int64
        )
        data, fitted = data[places], fitted[places]
        details = [data, fitted, data - fitted, self.scores(data, fitted, "relative")]
        return Ranking(scores[kept], keys, np.column_stack(details))

    def size_to_beat(self, best: Ranking) -> float:
        """How large the model must be at an absent entry for that to join the best."""
        score = best.scores[-1] if len(best.scores) == self.top else 0.0
        if self.by == "absolute":
            return score
        return self.typical * score / (1 - score) if score < 1 else math.inf


def _with_absent(
    model: Factorization, pieces: Iterable[Piece], ranker: _EntryRanker, stored: Ranking
) -> Ranking:
    """Add the entries that are zero in the data but large in the model, searching ever smaller ones."""
    group = model.group
    peaks = Peaks(model)
    noise = _NOISE * model.norm()
    best = stored
    searched = peaks.bound * 1.01  # no absent entry of this size or more is left to find
    while searched > (wanted := max(noise, group.min(ranker.size_to_beat(best)))):
        least = max(wanted, searched / 2)
        if (found := peaks.above(least)) is None:
            group.say(
                f"absent entries were searched only where the model exceeds {searched:.4g}: "
                "it has too many smaller values to try"
            )
            break
        coords, fitted = found
        marks = [fingerprints([c[np.abs(m) >= least / 2] for c in columns]) for columns, _, m in pieces]
        absent = group.max(np.isin(fingerprints(list(coords.T)), np.concatenate(marks)).astype(np.int8)) == 0
        order = np.flatnonzero(absent)[np.lexsort(coords[absent].T[::-1])]
        piece = list(coords[order].T), np.zeros(len(order)), fitted[order]
        best = stored.joined(ranker.ranked(piece), ranker.top)
        searched = least
    return best


def odd_entries(model: Factorization, x: Any, top: int, by: str) -> Ranking:
    """The `top` entries of x by one of MEASURES, with the details that FIELDS names."""
    group, pieces = model.group, residuals(model, x)
    with group.agreed():
        squares = float(pieces.squares([0])[0][:, 2].sum())
    ranker = _EntryRanker(math.sqrt(group.sum(squares) / max(1, x.nnz)), top, by)
    best = Ranking.empty(len(model.axes), len(FIELDS))
    for piece in pieces:
        best = best.joined(ranker.ranked(piece), top)
    best = best.over(group, top)
    if model.objective.missing or x.nnz == math.prod(x.shape):
        return best
    return _with_absent(model, pieces, ranker, best)
