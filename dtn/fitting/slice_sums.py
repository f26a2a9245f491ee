"""How well a model fits each slice of a tensor with the same axes. Every process makes every call."""

import math
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.fitting.residuals import residuals
from dtn.kernels.sizes import at_least
from dtn.layouts.numbering import numbered_column, touched_by
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.slices import slice_squares
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

FLOAT32_ENTRIES = 1 << 20  # entries, from which the explained shares are computed in single precision
# A decomposition by SVDs costs little more than the pass itself, which is felt from this many entries.
HUGE = 1 << 23
MANY_SWEEPS = 10


class SliceSums(NamedTuple):
    """This process's ascending positions in a mode, and the squared norms of three slices at each."""

    positions: Array
    data: Array
    model: Array
    residual: Array


def summed_at_owners(parts: list[tuple[Array, Array]], group: Group) -> tuple[Array, Array]:
    """The rows of every process's (ascending positions, rows), added up at the owner of each position."""
    if group.size == 1 and all(np.array_equal(positions, parts[0][0]) for positions, _ in parts[1:]):
        return parts[0][0], sum((rows for _, rows in parts[1:]), parts[0][1])
    positions, rows = map(np.concatenate, zip(*parts, strict=True))
    route = Route(group, scattered_owners(positions, group.size))
    positions, places = np.unique(route.send(positions), return_inverse=True)
    columns = [np.bincount(places, column, len(positions)) for column in route.send(rows).T]
    return positions, np.stack(columns, axis=1, dtype=np.float64)


def data_totals(x: SparseTensor | DenseTensor, mode: int) -> tuple[Array, Array]:
    """This process's positions in a mode, and the count, sum and squared norm of each slice's entries."""
    totals: Array
    if isinstance(x, SparseTensor):
        column = numbered_column(x, mode)
        positions, ids = touched_by(column), column.codes
        totals = np.stack([np.bincount(ids, x.values**power, len(positions)) for power in range(3)], axis=1)
    else:
        positions = x.offset[mode] + np.arange(x.block.shape[mode])
        totals = np.zeros((len(positions), 3))
        for offset, slab in x.slabs():
            rows = np.moveaxis(slab, mode, 0).reshape(slab.shape[mode], -1)
            span = slice(offset[mode] - x.offset[mode], offset[mode] - x.offset[mode] + len(rows))
            totals[span] += np.stack(
                [np.full(len(rows), rows.shape[1]), rows.sum(axis=1), np.vecdot(rows, rows)], axis=1
            )
    return summed_at_owners([(positions, totals)], x.group)


def slice_sums(
    model: Factorization, x: SparseTensor | DenseTensor, modes: list[int], dtype: Any = np.float64
) -> list[SliceSums]:
    """For each of the modes, the slices in which the data or the model has anything, in one pass.

    If the model takes absent entries as unknown, they count for nothing.
    """
    stored, group = residuals(model, x, dtype), x.group
    with group.agreed():
        local_sums = stored.squares(modes)
    touched, found = stored.touched, []
    del stored  # it holds a copy of the model
    for mode, sums in zip(modes, local_sums, strict=True):
        parts = [(touched[mode], sums)]
        if isinstance(x, DenseTensor):
            positions, squares = slice_squares(model, mode)
            parts.append((positions, np.outer(squares, [0, 1, 0])))
        elif not model.objective.missing and x.nnz < math.prod(x.shape):
            # Where there is no entry, the residual is the model itself: its whole, less its stored part.
            sums[:, 2] -= sums[:, 1]
            sums[:, 1] = 0
            positions, squares = slice_squares(model, mode)
            parts.append((positions, np.outer(squares, [0, 1, 1])))
        positions, totals = summed_at_owners(parts, group)
        occupied = np.flatnonzero(totals[:, 0] + totals[:, 1])
        found.append(SliceSums(positions[occupied], *np.maximum(totals[occupied], 0).T))
    return found


class Explained(NamedTuple):
    """For each mode, 1 - ‖slice - model‖² / ‖slice‖² of the slices that are not zero; and the whole fit."""

    shares: list[Core]
    fit: float


def explained(model: Factorization, x: Any, norm: float, exact_sweeps: int) -> Explained | None:
    """None if that has no meaning for the model, if the square of x's `norm` is out of range, or if
    the pass would be a large part of a fit that made so many `exact_sweeps`.
    """
    if not isinstance(x, SparseTensor | DenseTensor) or model.objective.target or not 1e-140 < norm < 1e140:
        return None
    if isinstance(x, DenseTensor) and x.nnz > HUGE and exact_sweeps < MANY_SWEEPS:
        return None
    x = x.known() if model.objective.missing else x
    dtype = np.float32 if at_least(x.nnz, FLOAT32_ENTRIES) and 1e-10 < norm < 1e15 else np.float64
    shares = []
    for sums in slice_sums(model, x, list(range(len(x.shape))), dtype):
        kept = sums.data > 0
        shares.append(Core(1 - sums.residual[kept] / sums.data[kept], sums.positions[kept]))
    return Explained(shares, 1 - math.sqrt(x.group.sum(float(sums.residual.sum()))) / norm)
