"""Dealing out a sparse tensor in lexicographic ranges, the order in which files hold it."""

from bisect import bisect_left
from itertools import pairwise

import numpy as np

from dtn.arrays import Array
from dtn.tensors.ordering import sorting_order, take
from dtn.tensors.sparse import SparseTensor


def in_ranges(x: SparseTensor) -> SparseTensor:
    """The same tensor, ascending from each process to the next. Every process makes this call."""
    group, count = x.group, len(x.values)

    def entry(row: int) -> tuple[int, ...]:
        return tuple(int(column[row]) for column in x.columns)

    ends = [pair for pair in group.allgather((entry(0), entry(-1)) if count else ()) if pair]
    if all(earlier[1] < later[0] for earlier, later in pairwise(ends)):
        return x
    step = max(1, x.nnz // (64 * group.size))
    picked = group.allgather([entry(row) for row in range(step * group.process // group.size, count, step)])
    sample = sorted(key for keys in picked for key in keys)
    bounds = [sample[len(sample) * process // group.size] for process in range(1, group.size)]
    sent = np.diff([0, *(bisect_left(range(count), bound, key=entry) for bound in bounds), count])
    arriving = group.transpose(sent)
    columns = [group.exchange(column, sent, arriving) for column in x.columns]
    order = sorting_order(columns)
    for mode, column in enumerate(columns):
        columns[mode] = take(column, order)

    def moved(values: Array) -> Array:
        return take(group.exchange(values, sent, arriving), order)

    ordered = SparseTensor.from_sorted(columns, moved(x.values), x.axes, group)
    ordered.repeats, ordered.observed = x.repeats, None if x.observed is None else moved(x.observed)
    return ordered
