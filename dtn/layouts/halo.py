"""The exchange plan between the rows that a process's entries touch and the rows' owners."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.kernels.moves import move_rows
from dtn.networks.core import Core, find
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners

ROUND_ROWS = 1 << 13  # rows in one round of an exchange, whose buffers then stay in cache


class _End(NamedTuple):
    """One side of a round: the rows that stay on this process, those that travel, and how many with whom."""

    staying: Array
    travelling: Array
    counts: Array


class Halo:
    """`touched` and `owned` are distinct positions of one mode. Every process makes every call.

    `owned` ascends. On one process they are the same, and nothing is copied.
    """

    def __init__(self, group: Group, touched: Array, owned: Array) -> None:
        self.group, self.touched, self.owned = group, touched, owned
        self._spare: dict[Any, Array] = {}  # the last partial sums, whose memory the next fetch can have

    @cached_property
    def _rounds(self) -> list[tuple[_End, _End]]:
        """For each round, its touched rows and its owned ones."""
        group, rounds = self.group, []
        count = group.max(1 + len(self.touched) // max(ROUND_ROWS, 64 * group.size))
        for mine in np.array_split(np.arange(len(self.touched), dtype=np.uint32), count):
            owners = scattered_owners(self.touched[mine], group.size)
            leaving = owners != group.process
            here, away, route = mine[~leaving], mine[leaving], Route(group, owners[leaving])
            positions = self.touched[here], route.send(self.touched[away])
            kept, theirs = (find(self.owned, wanted)[0].astype(np.uint32) for wanted in positions)
            rounds.append((_End(here, away[route.order], route.sent), _End(kept, theirs, route.arriving)))
        return rounds

    def _move(self, rows: Array, out: Array, width: int, to_owners: bool) -> Array:
        for ends in self._rounds:
            source, target = ends if to_owners else ends[::-1]
            buffer = np.empty((len(source.travelling), width), rows.dtype)
            move_rows(rows, source.travelling, buffer, None)
            move_rows(rows, source.staying, out, target.staying, add=to_owners)
            arrived = self.group.exchange(buffer, source.counts, target.counts)
            move_rows(arrived, None, out, target.travelling, add=to_owners)
        return out

    def fetch(self, core: Core) -> Array:
        """The core's padded rows at the touched positions. They are fetched once for each core."""

        def make() -> Array:
            rows, width = core.at(self.owned).padded, core.matrix.shape[1]
            if self.group.size == 1:
                return rows
            out, self._spare = self._spare.get((width, rows.shape[1], rows.dtype)), {}
            out = padded_zeros(len(self.touched), width, rows.dtype) if out is None else out
            return self._move(rows, out, width, to_owners=False)

        return core.derived(self, make)

    def reduce(self, partial: Array, width: int) -> Array:
        """Sum every process's padded rows, one for each touched position, at their owners.

        The caller gives `partial` up.
        """
        if self.group.size == 1:
            return partial
        self._spare = {(width, partial.shape[1], partial.dtype): partial}
        return self._move(partial, padded_zeros(len(self.owned), width, partial.dtype), width, to_owners=True)


def sum_at_owners(group: Group, positions: Array, rows: Array) -> tuple[Array, Array]:
    """Sum padded rows, nearly all of which are with their owners already, by ascending position."""
    owners = scattered_owners(positions, group.size) if group.size > 1 else np.zeros(len(positions), int)
    away = owners != group.process
    if not group.any(away.any()):
        return positions, rows
    route = Route(group, owners[away])
    arrived = route.send(positions[away])
    owned = np.union1d(positions[~away], arrived)
    total = padded_zeros(len(owned), rows.shape[1], rows.dtype)
    total[np.searchsorted(owned, positions[~away])] = rows[~away]
    move_rows(route.send(rows[away]), None, total, np.searchsorted(owned, arrived), add=True)
    return owned, total
