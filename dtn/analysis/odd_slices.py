"""The slices of one mode that stand out. Every process makes every call.

A slice can be odd in two ways. The model may miss it, which leaves a large residual. Or the model may
follow it, since each slice has a free row of its own; that row then lies far from the others.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from dtn.analysis import odd_entries
from dtn.analysis.isolation import isolation, sample_of
from dtn.analysis.ranking import Ranking, best_rows
from dtn.analysis.residuals import Piece, ratio
from dtn.analysis.slices import slice_squares
from dtn.arrays import Array
from dtn.networks.factorization import Factorization
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners

MEASURES = ("both", "isolation", "absolute", "relative")

_SAMPLED = 1 << 12  # slices from which a mode's typical values are taken
_ROUNDING = 1e-6  # as a part of a typical slice's norm, differences under this are rounding errors
_SPARSEST_MODE = 16  # if fewer than one position in so many is occupied, an empty one is no news
_NORMAL_NINTH_DECILE = 1.28

# Positions in a mode, and (3, count) sums of squares at them: of the data, the model and the residual.
Sums = tuple[Array, Array]


def fields(by: str) -> tuple[str, ...]:
    """The names of the details that come with a ranking by this measure."""
    return odd_entries.FIELDS if by in odd_entries.MEASURES else (*odd_entries.FIELDS, "isolation")


def _merged(parts: list[Sums]) -> Sums:
    positions, inverse = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    sums = np.concatenate([part[1] for part in parts], axis=1)
    return positions, np.stack([np.bincount(inverse, row, len(positions)) for row in sums], dtype=np.float64)


def _at_owners(sums: Sums, group: Group) -> Sums:
    positions, totals = sums
    route = Route(group, scattered_owners(positions, group.size))
    return _merged([(route.send(positions), route.send(totals.T).T)])


def _piece_sums(piece: Piece, mode: int, stored_only: bool) -> Sums:
    """Unless `stored_only`, the model's own squares are taken off, to be added for whole slices."""
    positions, data, fitted = piece
    squares = np.stack([data**2, fitted**2, (data - fitted) ** 2])
    if not stored_only:
        squares[1:] -= fitted**2
    others = tuple(1 + n for n in range(data.ndim) if n != mode) if data.ndim > 1 else ()
    return positions[mode].ravel().astype(np.int64), squares.sum(axis=others)


def _slice_sums(model: Factorization, pieces: Iterable[Piece], stored_only: bool, mode: int) -> Sums:
    """The sums of this process's share of the slices in which the data or the model has anything."""
    sums: Iterable[Sums] = (_piece_sums(piece, mode, stored_only) for piece in pieces)
    if not stored_only:
        positions, squares = slice_squares(model, mode)
        sums = chain(sums, [(positions, np.outer([0, 1, 1], squares))])
    parts = [(np.zeros(0, np.int64), np.zeros((3, 0)))]
    with model.group.agreed():
        for part in sums:
            parts.append(part)
            if sum(len(later[0]) for later in parts[1:]) > len(parts[0][0]):  # so memory follows the slices
                parts = [_merged(parts)]
    return _at_owners(_merged(parts), model.group)


def _with_empty_slices(sums: Sums, size: int, group: Group) -> Sums:
    """A day on which nothing happened has no entry and no row, but it may be the oddest of all."""
    occupied = group.sum(len(sums[0]))
    if not occupied < size <= _SPARSEST_MODE * occupied:
        return sums
    share = group.share(size)
    zeros = np.arange(share.start, share.stop), np.zeros((3, len(share)))
    return _merged([sums, _at_owners(zeros, group)])


def _surprise(distances: Array, scales: Array, sample: Array, group: Group) -> Array:
    """By how many robust standard deviations each `distance / scale` exceeds the sample's median."""
    scaled = distances / scales
    median, ninth_decile = np.quantile(group.concatenate(scaled[sample]), [0.5, 0.9])
    deviation = max((ninth_decile - median) / _NORMAL_NINTH_DECILE, _ROUNDING)
    return np.maximum(scaled - median, 0) / deviation


def _both(positions: Array, norms: Array, isolated: Array, peers: Array, group: Group) -> Array:
    """The residual and the isolation, each measured against its own spread over the mode.

    Heavy slices would always lead without a scale, and light ones with a purely relative one. So the noise
    in a residual is taken to grow as the root of the slice's size, as that of counts does, and every size
    is padded with a typical one.
    """
    data, fitted, residual = norms
    sizes = np.maximum(data, fitted)
    occupied = np.flatnonzero(sizes)
    if not group.any(len(occupied)):
        return np.zeros(len(positions))
    sample = occupied[sample_of(positions[occupied], _SAMPLED, group)]
    typical = float(np.median(group.concatenate(sizes[sample])))
    return np.hypot(
        _surprise(residual, np.sqrt(typical) * np.sqrt(fitted + typical), sample, group),
        _surprise(isolated, peers + typical, sample, group),
    )


def odd_slices(
    model: Factorization, pieces: Iterable[Piece], stored_only: bool, mode: int, top: int, by: str
) -> Ranking:
    """The `top` slices by one of MEASURES, with the details that `fields` names."""
    group = model.group
    sums = _slice_sums(model, pieces, stored_only, mode)
    if "isolation" in fields(by) and not stored_only:
        sums = _with_empty_slices(sums, model.shape[mode], group)
    positions = sums[0]
    data, fitted, residual = norms = np.sqrt(np.maximum(sums[1], 0))
    relative = ratio(residual, np.maximum(data, fitted))
    details = [data, fitted, residual, relative]
    if "isolation" in fields(by):
        isolated, peers = isolation(model, mode, positions)
        details.append(isolated)
        scores = isolated if by == "isolation" else _both(positions, norms, isolated, peers, group)
    else:
        scores = residual if by == "absolute" else relative
    return best_rows(scores, positions, np.column_stack(details), top, group)
