"""Splitting a tensor in two along a mode, for a split-half check. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.layouts.known import subset
from dtn.parallel.routing import scramble
from dtn.tensors.dense import DenseTensor
from dtn.tensors.labels import NumberedLabels
from dtn.tensors.sparse import SparseTensor


def _halves_of(positions: Array, seed: int) -> Array:
    """0 or 1 for each position. A coin parts each two neighbours, so both halves span the whole mode.

    Taking every other position instead would set the odd months against the even ones.
    """
    return (scramble(positions // 2, seed) ^ positions.astype(np.uint64)) & np.uint64(1)


def half(x: SparseTensor | DenseTensor, mode: int, which: int, seed: int) -> SparseTensor | DenseTensor:
    """Half 0 or half 1 of the mode's slices. A dense half loses the mode's labels."""
    if x.shape[mode] < 2:
        raise InputError(f"the mode {x.modes[mode]!r} has one label, so it cannot be split in halves")
    if isinstance(x, SparseTensor):
        kept = _halves_of(x.columns[mode], seed) == which
        part = subset(x, kept)
        part.observed = None if x.observed is None else x.observed[kept]
        return part
    members = np.flatnonzero(_halves_of(np.arange(x.shape[mode]), seed) == which)
    first, last = np.searchsorted(members, [x.offset[mode], x.offset[mode] + x.block.shape[mode]])
    with x.group.agreed():
        block = np.take(x.block[...], members[first:last] - x.offset[mode], axis=mode)
    offset, axes = list(x.offset), list(x.axes)
    offset[mode] = int(first)
    axes[mode] = replace(axes[mode], size=len(members), labels=NumberedLabels(len(members)), binning=None)
    return DenseTensor.from_block(block, offset, axes, x.group)
