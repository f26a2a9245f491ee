"""Clusters of nonzeros that share light rows, which are then touched by one process alone.

A row's weight is its number of nonzeros. A nonzero goes with its lightest row, and that row goes with the
lightest row that it meets in those nonzeros, unless that one is heavy. So the clusters are trees.
"""

from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array
from dtn.kernels.placing import lightest_rows
from dtn.layouts.numbering import tallied
from dtn.parallel.directory import Meeting
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners, scramble
from dtn.tensors.coded import Coded

HEAVY = 90  # nonzeros of a row that no other follows; with a few hundred, text becomes one cluster
JUMPS = 5  # each doubles the distance that a row has climbed towards its tree's root
NAME_BITS = 40  # a row's weight is above them and its hash within them, so that no two rows weigh the same


def clusters(group: Group, columns: Sequence[Coded]) -> tuple[Array, Array]:
    """(each nonzero's lightest row, each row's cluster). Every process makes this call.

    Rows are numbered through the columns' tables, mode after mode.
    """
    ids = [column.codes.astype(np.uint32, copy=False) for column in columns]
    touched = [column.table for column in columns]
    hashes = np.concatenate([scramble(rows, mode) for mode, rows in enumerate(touched)])
    meeting = Meeting(group, (hashes >> np.uint64(64 - NAME_BITS)).view(np.int64))
    counts = np.concatenate([tallied(column, len(rows)) for column, rows in zip(ids, touched, strict=True)])
    weights = meeting.combined(counts, np.add).clip(max=1 << 22) << NAME_BITS | meeting.keys

    lightest, nearest = np.empty(len(ids[0]), np.uint32), np.full(len(hashes), np.iinfo(np.int64).max)
    offsets = np.cumsum([0, *map(len, touched)])
    lightest_rows(tuple(ids), offsets, meeting.told(weights), lightest, nearest)
    nearest = meeting.combined(nearest, np.minimum)

    climbing = np.flatnonzero(nearest >> NAME_BITS < HEAVY)
    roots = meeting.keys.copy()
    roots[climbing] = nearest[climbing] & ((1 << NAME_BITS) - 1)
    for _ in range(JUMPS):
        route = Route(group, scattered_owners(roots[climbing], group.size))
        above = route.back(roots[np.searchsorted(meeting.keys, route.send(roots[climbing]))])
        moved = above != roots[climbing]
        climbing = climbing[moved]
        roots[climbing] = above[moved]
    return lightest, meeting.told(roots)
