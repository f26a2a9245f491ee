"""The slices and the entries that a model explains worst. Every process makes every call."""

import logging
import math
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from dtn.analysis.peaks import Peaks
from dtn.analysis.ranking import Ranking, best_rows, contenders, require_count
from dtn.analysis.residuals import DensePieces, Piece, residual_squares, sparse_pieces
from dtn.analysis.slices import slice_squares
from dtn.arrays import Array
from dtn.errors import InputError, unknown
from dtn.networks.alignment import aligned, counted_entries, has_unknowns, is_unlabelled, matching_modes
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads
from dtn.parallel.routing import Route, fingerprints, scattered_owners
from dtn.tensors.axes import Axis
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

MEASURES = ("absolute", "relative")
FIELDS = ("data", "model", "residual", "relative")

_NOISE = 1e-6  # as a part of the model's norm, what the search for absent entries takes as zero

# Positions in a mode, and (3, count) sums of squares at them: of the data, the model and the residual.
Sums = tuple[Array, Array]


def _merged(parts: list[Sums]) -> Sums:
    positions, inverse = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    sums = np.concatenate([part[1] for part in parts], axis=1)
    return positions, np.stack([np.bincount(inverse, row, len(positions)) for row in sums], dtype=np.float64)


def _sums(piece: Piece, mode: int, stored_only: bool) -> Sums:
    """Unless `stored_only`, the model's own squares are taken off, to be added for whole slices."""
    positions, data, fitted = piece
    squares = np.stack([data**2, fitted**2, (data - fitted) ** 2])
    if not stored_only:
        squares[1:] -= fitted**2
    others = tuple(1 + n for n in range(data.ndim) if n != mode) if data.ndim > 1 else ()
    return positions[mode].ravel().astype(np.int64), squares.sum(axis=others)


def _worst_slices(
    model: Factorization, pieces: Iterable[Piece], stored_only: bool, mode: int, top: int, by: str
) -> Ranking:
    group = model.group
    sums: Iterable[Sums] = (_sums(piece, mode, stored_only) for piece in pieces)
    if not stored_only:
        positions, squares = slice_squares(model, mode)
        sums = chain(sums, [(positions, np.outer([0, 1, 1], squares))])
    parts = [(np.zeros(0, np.int64), np.zeros((3, 0)))]
    with group.agreed():
        for part in sums:
            parts.append(part)
            if sum(len(later[0]) for later in parts[1:]) > len(parts[0][0]):  # so memory follows the slices
                parts = [_merged(parts)]
    positions, totals = _merged(parts)
    route = Route(group, scattered_owners(positions, group.size))
    positions, totals = _merged([(route.send(positions), route.send(totals.T).T)])
    data, fitted, residual = np.sqrt(np.maximum(totals, 0))
    relative = _ratio(residual, np.maximum(data, fitted))
    details = np.column_stack([data, fitted, residual, relative])
    return best_rows(residual if by == "absolute" else relative, positions, details, top, group)


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


class _EntryRanker:
    """An entry's relative residual is |x - m| / (|m| + typical), so that it is finite where m is zero."""

    def __init__(self, typical: float, top: int, by: str) -> None:
        self.typical, self.top, self.by = typical, top, by

    def scores(self, data: Array, fitted: Array, by: str) -> Array:
        residual = np.abs(data - fitted)
        return residual if by == "absolute" else _ratio(residual, np.abs(fitted) + self.typical)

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
    group, best, peaks = model.group, stored, Peaks(model)
    searched, noise = peaks.bound * 1.01, _NOISE * model.norm()
    while searched > (wanted := max(noise, group.min(ranker.size_to_beat(best)))):
        least = max(wanted, searched / 2)
        if (found := peaks.above(least)) is None:
            if group.process == 0:
                logging.getLogger("dtn").warning(
                    f"absent entries were searched only where the model exceeds {searched:.4g}: "
                    "it has too many smaller values to try"
                )
            break
        coords, fitted = found
        marks = [fingerprints([c[np.abs(m) >= least / 2] for c in columns]) for columns, _, m in pieces]
        absent = group.max(np.isin(fingerprints(list(coords.T)), np.concatenate(marks)).astype(np.int8)) == 0
        order = np.flatnonzero(absent)[np.lexsort(coords[absent].T[::-1])]
        piece = list(coords[order].T), np.zeros(len(order)), fitted[order]
        best, searched = stored.joined(ranker.ranked(piece), ranker.top), least
    return best


def _worst_entries(
    model: Factorization, pieces: Iterable[Piece], stored_only: bool, count: int, top: int, by: str
) -> Ranking:
    group, best = model.group, Ranking.empty(len(model.axes), 4)
    ranker = _EntryRanker(math.sqrt(residual_squares(pieces, group) / max(1, count)), top, by)
    for piece in pieces:
        best = best.joined(ranker.ranked(piece), top)
    best = best.over(group, top)
    return best if stored_only else _with_absent(model, pieces, ranker, best)


def _labels(ours: Axis, theirs: Axis, positions: Array) -> list[str]:
    """The data's labels; but an array has none of its own, so it borrows the model's."""
    return (ours if is_unlabelled(theirs) else theirs).labels.texts(positions)


def anomalies(
    model: Factorization, tensor: Any, mode: str | int | None = None, top: int = 10, by: str = "absolute"
) -> list[Record]:
    """The worst slices of a mode or, without one, the worst entries, as `Model.anomalies` describes them."""
    require_count(top)
    if by not in MEASURES:
        raise unknown("residual", by, MEASURES)
    if not isinstance(tensor, SparseTensor | DenseTensor):
        raise InputError("anomalies need a sparse or a dense tensor, not one whose values are computed")
    modes = range(len(model.axes)) if mode is None else [model.mode_number(mode)]
    places = [matching_modes(model, tensor).index(number) for number in modes]
    tensor = counted_entries(model, tensor)
    stored_only = has_unknowns(model) or tensor.nnz == math.prod(tensor.shape)
    with threads.using(tensor.group.cores):
        fitted = aligned(model, tensor)
        pieces = (
            DensePieces(fitted, tensor) if isinstance(tensor, DenseTensor) else sparse_pieces(fitted, tensor)
        )
        if mode is None:
            worst = _worst_entries(fitted, pieces, stored_only, tensor.nnz, top, by)
        else:
            worst = _worst_slices(fitted, pieces, stored_only, places[0], top, by)
    columns = zip(modes, places, worst.keys.T[places if mode is None else [0]], strict=True)
    labels = {model.modes[n]: _labels(model.axes[n], tensor.axes[place], at) for n, place, at in columns}
    return [
        Record(
            key=dict(zip(labels, key, strict=True)), score=score, **dict(zip(FIELDS, details, strict=True))
        )
        for score, details, *key in zip(
            worst.scores.tolist(), worst.details.tolist(), *labels.values(), strict=True
        )
    ]
