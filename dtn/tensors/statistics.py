"""What a tensor holds: its sizes, its sums, and how its nonzeros are spread over the slices."""

import math
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.axes import Axis
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor


def _sparse_slices(column: Array, group: Group) -> tuple[Array, Array]:
    """This process's share of a mode's occupied positions, ascending, and the entries at each."""
    positions, counts = np.unique(column, return_counts=True)
    route = Route(group, scattered_owners(positions, group.size))
    positions, places = np.unique(route.send(positions), return_inverse=True)
    return positions, np.bincount(places, route.send(counts), len(positions)).astype(np.int64)


def _dense_slices(x: DenseTensor) -> tuple[list[tuple[Array, Array]], int]:
    """The same for each mode of a dense tensor, and this process's count of values that are not finite."""
    totals, not_finite = [np.zeros(size, np.int64) for size in x.shape], 0
    with x.group.agreed():
        for offset, slab in x.slabs(dtype=None):
            nonzero, not_finite = slab != 0, not_finite + int(np.count_nonzero(~np.isfinite(slab)))
            for mode, (total, at) in enumerate(zip(totals, offset, strict=True)):
                total[at : at + slab.shape[mode]] += nonzero.sum(
                    tuple(n for n in range(slab.ndim) if n != mode)
                )
    totals = [x.group.sum(total) for total in totals]
    shares = [np.flatnonzero(total)[x.group.process :: x.group.size] for total in totals]
    return [(share, total[share]) for share, total in zip(shares, totals, strict=True)], int(not_finite)


def _mode_facts(axis: Axis, positions: Array, counts: Array, group: Group) -> dict[str, Any]:
    occupied, total = group.sum(len(positions)), group.sum(int(counts.sum()))
    mine = (-int(counts.max()), int(positions[counts.argmax()])) if len(counts) else (0, 0)
    least, position = min(group.allgather(mine))
    return {
        "mode": axis.name,
        "size": axis.size,
        "empty": axis.size - occupied,
        "heaviest": axis.labels.texts(np.array([position]))[0] if total else None,
        "heaviest_nnz": -least,
        "heaviest_share": -least / total if total else None,
        "skew": -least * occupied / total if total else None,
        "nonzeros": total,
    }


def describe(x: SparseTensor | DenseTensor) -> dict[str, Any]:
    """The facts that `dtn info` gives. A mode's skew is its heaviest slice over its mean occupied one.

    Every process makes this call.
    """
    if isinstance(x, DenseTensor):
        found, not_finite = _dense_slices(x)
        slices: Any = found
    else:
        slices = (_sparse_slices(column, x.group) for column in x.columns)
        not_finite = int(np.count_nonzero(~np.isfinite(x.values)))
    modes = [
        _mode_facts(axis, at, counts, x.group) for axis, (at, counts) in zip(x.axes, slices, strict=True)
    ]
    nonzeros = max(facts.pop("nonzeros") for facts in modes)
    return {
        "content": "dense tensor" if isinstance(x, DenseTensor) else "sparse tensor",
        "shape": x.shape,
        "modes": x.modes,
        "nnz": x.nnz,
        "density": nonzeros / math.prod(x.shape),
        "repeats": getattr(x, "repeats", 0),
        "not_finite": x.group.sum(not_finite),
        "sum": x.sum(),
        "norm": x.norm(),
        "slices": modes,
    }
