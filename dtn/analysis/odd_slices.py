"""The slices of one mode that stand out. Every process makes every call.

A slice can be odd in two ways. The model may miss it, which leaves a large residual. Or the model may
follow it, since each slice has a free row of its own; that row then lies far from the others.
"""

from typing import Any

import numpy as np

from dtn.analysis import odd_entries
from dtn.analysis.isolation import isolation
from dtn.analysis.ranking import Ranking, best_rows
from dtn.analysis.size_classes import SAMPLED, sample_of, size_classes
from dtn.arrays import Array
from dtn.fitting.slice_sums import SliceSums, slice_sums, summed_at_owners
from dtn.networks.factorization import Factorization
from dtn.parallel.group import Group

MEASURES = ("both", "isolation", "absolute", "relative")

_ROUNDING = 1e-6  # as a part of a typical slice's norm, differences under this are rounding errors
_SPARSEST_MODE = 16  # if fewer than one position in so many is occupied, an empty one is no news
_NORMAL_NINTH_DECILE = 1.28


def fields(by: str) -> tuple[str, ...]:
    """The names of the details that come with a ranking by this measure."""
    return odd_entries.FIELDS if by in odd_entries.MEASURES else (*odd_entries.FIELDS, "isolation")


def _with_empty_slices(sums: SliceSums, size: int, group: Group) -> SliceSums:
    """A day on which nothing happened has no entry and no row, but it may be the oddest of all."""
    occupied = group.sum(len(sums.positions))
    if not occupied < size <= _SPARSEST_MODE * occupied:
        return sums
    share = group.share(size)
    zeros = np.arange(share.start, share.stop), np.zeros((len(share), 3))
    positions, totals = summed_at_owners([(sums.positions, np.column_stack(sums[1:])), zeros], group)
    return SliceSums(positions, *totals.T)


def _surprise(values: Array, classes: Array, sample: Array, group: Group) -> Array:
    """By how many robust standard deviations each value exceeds the median of its class in the sample."""
    sampled, their_classes = group.concatenate(values[sample]), group.concatenate(classes[sample])
    surprise = np.zeros(len(values))
    for number in np.unique(their_classes):
        median, ninth_decile = np.quantile(sampled[their_classes == number], [0.5, 0.9])
        deviation = max((ninth_decile - median) / _NORMAL_NINTH_DECILE, _ROUNDING)
        surprise[classes == number] = np.maximum(values[classes == number] - median, 0) / deviation
    return surprise


def _with_isolation(model: Factorization, mode: int, positions: Array, norms: Array) -> tuple[Array, Array]:
    """Each slice's isolation, and its score by both that and its residual.

    Heavy slices would always lead without a scale, and light ones with a purely relative one. So the noise
    in a residual is taken to grow as the root of the slice's size, as that of counts does, and every size
    is padded with a typical one.
    """
    group, (data, fitted, residual) = model.group, norms
    sizes = np.maximum(data, fitted)
    occupied = np.flatnonzero(sizes)
    if not group.any(len(occupied)):
        return np.zeros(len(positions)), np.zeros(len(positions))
    typical, classes = size_classes(positions, sizes, group)
    sample = occupied[sample_of(positions[occupied], classes[occupied], SAMPLED, group)]
    isolated, peers = isolation(model, mode, positions, classes)
    return isolated, np.hypot(
        _surprise(residual / np.sqrt(typical) / np.sqrt(fitted + typical), classes, sample, group),
        _surprise(isolated / (peers + typical), classes, sample, group),
    )


def odd_slices(model: Factorization, x: Any, mode: int, top: int, by: str) -> Ranking:
    """The `top` slices of x by one of MEASURES, with the details that `fields` names."""
    group = model.group
    (sums,) = slice_sums(model, x, [mode])
    if "isolation" in fields(by) and not model.objective.missing:
        sums = _with_empty_slices(sums, model.shape[mode], group)
    positions = sums.positions
    data, fitted, residual = norms = np.sqrt(sums[1:])
    relative = odd_entries.ratio(residual, np.maximum(data, fitted))
    details = [data, fitted, residual, relative]
    if "isolation" in fields(by):
        isolated, by_both = _with_isolation(model, mode, positions, norms)
        details.append(isolated)
        scores = isolated if by == "isolation" else by_both
    else:
        scores = residual if by == "absolute" else relative
    return best_rows(scores, positions, np.column_stack(details), top, group)
