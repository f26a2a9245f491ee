"""One core of a network, with its rows split over processes."""

from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, range_bounds, scattered_owners


def find(held: Array, wanted: Array) -> tuple[Array, Array]:
    """For each wanted position: a row of the ascending positions `held`, and whether it is that one."""
    if not len(held) or held[-1] - held[0] == len(held) - 1:  # no gaps, so nothing to search or read
        rows = wanted - (held[0] if len(held) else 0)
        found = (rows >= 0) & (rows < len(held))
        return np.where(found, rows, 0), found
    rows = np.minimum(np.searchsorted(held, wanted), len(held) - 1)
    return rows, held[rows] == wanted


@dataclass(frozen=True, eq=False)
class Core:
    """`values[k]` is the slice at `positions[k]` of the core's first data mode; other slices are zero.

    The axes of `values` are those of `Network.stored`. `positions` is int64, ascending, and holds this
    process's rows only. A core with no data mode has no positions, and is whole on every process.
    Rows are scattered over the processes, or, if there are `bounds`, dealt out in ascending ranges.
    Every process makes every call.
    """

    values: Array
    positions: Array | None = None
    bounds: Array | None = None

    def owners(self, positions: Array, group: Group) -> Array:
        if self.bounds is None:
            return scattered_owners(positions, group.size)
        return np.searchsorted(self.bounds, positions, "right")

    def local_rows(self, positions: Array) -> Array:
        """The slices at positions that this process owns. Not collective."""
        assert self.positions is not None
        if not len(self.positions):
            return np.zeros((len(positions), *self.values.shape[1:]), self.values.dtype)
        rows, found = find(self.positions, positions)
        taken = np.asarray(self.values[rows])
        taken[~found] = 0
        return taken

    def rows(self, positions: Array, group: Group) -> Array:
        """The slices at any positions; each process may ask for different ones."""
        positions = positions.astype(np.int64, copy=False)
        if group.size == 1:
            return self.local_rows(positions)
        distinct, inverse = np.unique(positions, return_inverse=True)
        route = Route(group, self.owners(distinct, group))
        return route.back(self.local_rows(route.send(distinct)))[inverse]

    def moved(self, group: Group, bounds: Array | None) -> "Core":
        """The same core with its rows dealt out by `bounds`, or scattered."""
        if self.positions is None or group.size == 1:
            return self
        route = Route(group, Core(self.values, None, bounds).owners(self.positions, group))
        positions = route.send(self.positions)
        order = np.argsort(positions, kind="stable")
        return Core(route.send(self.values)[order], positions[order], bounds)

    def in_order(self, group: Group) -> "Core":
        """The same core with positions that ascend from each process to the next."""
        if self.positions is None or self.bounds is not None or group.size == 1:
            return self
        return self.moved(group, range_bounds(group, self.positions))

    def gather(self, group: Group) -> "Core":
        """Every row, on every process."""
        if self.positions is None or group.size == 1:
            return self
        ordered = self.in_order(group)
        assert ordered.positions is not None
        return Core(group.concatenate(ordered.values), group.concatenate(ordered.positions))
