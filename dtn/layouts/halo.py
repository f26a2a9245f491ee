"""The exchange plan between the rows that a process's entries touch and the rows' owners."""

from functools import cached_property

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.kernels.moves import add_rows, take_rows
from dtn.networks.core import Core, find
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners

ROUND_ROWS = 1 << 13  # rows in one round of an exchange, whose buffers then stay in cache


class Halo:
    """`touched` and `owned` are distinct positions of one mode. Every process makes every call.

    `owned` ascends. On one process they are the same, and nothing is copied.
    """

    def __init__(self, group: Group, touched: Array, owned: Array) -> None:
        self.group, self.touched, self.owned = group, touched, owned

    @cached_property
    def _rounds(self) -> list[tuple[Route, Array, Array]]:
        """For each round: its route, the touched rows in sending order, and the owned rows as they arrive."""
        count, rounds = self.group.max(1 + len(self.touched) // max(ROUND_ROWS, 64 * self.group.size)), []
        for mine in np.array_split(np.arange(len(self.touched)), count):
            route = Route(self.group, scattered_owners(self.touched[mine], self.group.size))
            theirs, _ = find(self.owned, route.send(self.touched[mine]))
            rounds.append((route, mine[route.order].astype(np.uint32), theirs.astype(np.uint32)))
        return rounds

    def _move(self, rows: Array, width: int, to_owners: bool) -> Array:
        result = padded_zeros(len(self.owned if to_owners else self.touched), width, rows.dtype)
        for route, mine, theirs in self._rounds:
            ends = [(mine, route.sent), (theirs, route.arriving)]
            (taken, sent), (added, arriving) = ends if to_owners else ends[::-1]
            buffer = np.empty((len(taken), width), rows.dtype)
            take_rows(rows, taken, buffer)
            add_rows(self.group.exchange(buffer, sent, arriving), added, result)
        return result

    def fetch(self, core: Core) -> Array:
        """The core's padded rows at the touched positions. They are fetched once for each core."""

        def make() -> Array:
            rows = core.at(self.owned).padded
            return rows if self.group.size == 1 else self._move(rows, core.matrix.shape[1], to_owners=False)

        return core.derived(self, make)

    def reduce(self, partial: Array, width: int) -> Array:
        """Sum every process's padded rows, one for each touched position, at their owners."""
        return partial if self.group.size == 1 else self._move(partial, width, to_owners=True)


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
    add_rows(route.send(rows[away]), np.searchsorted(owned, arrived).astype(np.uint32), total)
    return owned, total
