"""Sampled fibers, which every process knows, and their design rows, which go only where they are needed."""

from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.kernels.moves import move_rows
from dtn.parallel.group import Group
from dtn.parallel.routing import Route


@dataclass(frozen=True)
class SharedSample:
    """Fiber k is at `indices[k]` of the other modes, and its row is on process `holders[k]`.

    `mine` holds this process's rows, in the order of their fibers. Every process makes every call.
    """

    group: Group
    indices: Array
    holders: Array
    mine: Array

    @classmethod
    def from_shares(cls, group: Group, indices: Array, rows: Array) -> "SharedSample":
        counts = group.counts(len(indices))
        return cls(group, group.concatenate(indices, counts), np.repeat(np.arange(group.size), counts), rows)

    def rows(self, wanted: Array) -> Array:
        """The padded rows of the fibers with these numbers."""
        route = Route(self.group, self.holders[wanted])
        return self.answered(route, route.send(wanted))

    def answered(self, route: Route, asked: Array) -> Array:
        """`rows`, once the numbers have come to their holders by a route."""
        rows = np.ascontiguousarray(self.mine)
        sources: Array | None = asked
        if self.group.size > 1:
            places = np.empty(len(self.holders), np.uint32)
            places[self.holders == self.group.process] = np.arange(len(rows))
            rows = self.group.exchange(rows.take(places.take(asked), axis=0), route.arriving, route.sent)
            sources = None
        padded = padded_zeros(route.sent.sum(), rows.shape[1], rows.dtype)
        move_rows(rows, sources, padded, route.order)
        return padded
