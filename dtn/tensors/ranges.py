"""Dealing out a sparse tensor in lexicographic ranges, the order in which files hold it."""

from itertools import pairwise

from dtn.arrays import Array
from dtn.parallel.routing import range_shares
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
    sent = range_shares(group, count, entry)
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
