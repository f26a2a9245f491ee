"""A tensor like a log of events, for measuring costs.

A planted model fills only a few thousand slices of each mode; here every slice has its chance.
"""

import math
from collections.abc import Sequence

import numpy as np

from dtn.errors import InputError
from dtn.parallel import memory, threads
from dtn.parallel.group import Group
from dtn.parallel.routing import fractions, scramble
from dtn.tensors.axes import plain_axes
from dtn.tensors.entries import Entries
from dtn.tensors.sparse import SparseTensor


def _counted(shape: Sequence[int], events: int, heavy: int, seed: int, group: Group) -> SparseTensor:
    entries, mine = Entries(len(shape), None), group.share(events)
    for span in threads.spans(len(mine), 1 << 18):
        numbers, columns = np.arange(mine[span].start, mine[span].stop), []
        for mode, size in enumerate(shape):
            uniform = fractions(scramble(scramble(numbers, seed), mode))
            drawn = np.where(numbers < heavy, uniform * size * bool(mode), (size + 1.0) ** uniform - 1)
            columns.append(np.minimum(drawn.astype(np.int64), size - 1))
        entries.add(columns, np.ones(len(numbers)), group.process)
    x = SparseTensor.from_stream(entries, plain_axes(shape), group)
    return SparseTensor.from_sorted(x.columns, np.log1p(x.values), x.axes, group)


def power_law(shape: Sequence[int], nnz: int, seed: int, group: Group, heaviest: float = 0.0) -> SparseTensor:
    """log(1 + count) of events whose index in each mode is i with a chance of about 1 / i.

    There are `nnz` nonzeros, to 1%. With `heaviest`, the first slice gets that share of them besides.
    The result does not depend on the number of processes. Every process makes this call.
    """
    plain_axes(shape)
    if not 1 <= nnz <= math.prod(shape) // 20:
        raise InputError(f"a power law in the shape {tuple(shape)} cannot have {nnz} nonzeros")
    with group.agreed():
        memory.require(group, 4 * (8 + 4 * len(shape)) * nnz / group.size, f"a tensor of {nnz} nonzeros")
    events, slope, before = nnz, 0.9, None
    for _ in range(8):  # events that repeat make no new nonzero
        x = _counted(shape, events, int(heaviest * nnz), seed, group)
        if abs(x.nnz - nnz) <= 0.01 * nnz + 1:
            break
        if before and before[0] != events:
            slope = max(0.3, math.log(x.nnz / before[1]) / math.log(events / before[0]))
        before, events = (events, x.nnz), round(events * (nnz / x.nnz) ** (1 / slope))
    return x
