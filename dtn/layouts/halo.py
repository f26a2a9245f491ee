"""The exchange plan between the rows that a process's entries touch and the rows' owners."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.kernels.moves import move_rows
from dtn.networks.core import Core, find
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners

ROUND_ROWS = 1 << 17  # that a process asks for in one round, which bounds the buffers


class _End(NamedTuple):
    """One side of a round: its rows, by process, and how many there are for each."""

    rows: Array
    counts: Array


class Halo:
    """`touched` and the ascending `owned` are distinct positions of one mode. Every process makes every call.

    The first `in_place` touched rows are the owned ones, which are then never copied. `owners` names the
    processes of the rest; without it they are owned by hash.
    """

    def __init__(
        self, group: Group, touched: Array, owned: Array, owners: Array | None = None, in_place: int = 0
    ) -> None:
        self.group, self.touched, self.owned = group, touched, owned
        self.in_place = len(touched) if group.size == 1 else in_place
        self.owners = scattered_owners(touched[self.in_place :], group.size) if owners is None else owners
        self._room: Array | None = None  # the last partial sums, whose memory the next fetch can have

    @cached_property
    def _rounds(self) -> list[tuple[_End, _End]]:
        """For each round, its touched rows and its owned ones."""
        count, rounds = self.group.max(1 + len(self.owners) // ROUND_ROWS), []
        for part in np.array_split(np.arange(len(self.owners), dtype=np.uint32), count):
            route = Route(self.group, self.owners[part])
            ours = part[route.order] + np.uint32(self.in_place)
            asked = self.group.exchange(self.touched[ours], route.sent, route.arriving)
            theirs = find(self.owned, asked)[0].astype(np.uint32)
            rounds.append((_End(ours, route.sent), _End(theirs, route.arriving)))
        return rounds

    @cached_property
    def places(self) -> Array:
        """For each of `owners`, where the row is among that process's owned ones."""
        places = np.empty(len(self.owners), np.uint32)
        for ours, theirs in self._rounds:
            places[ours.rows - self.in_place] = self.group.exchange(theirs.rows, theirs.counts, ours.counts)
        return places

    def _move(self, rows: Array, out: Array, width: int, to_owners: bool) -> Array:
        for ends in self._rounds:
            _send(self.group, rows, out, width, *(ends if to_owners else ends[::-1]), add=to_owners)
        return out

    def fetch(self, core: Core) -> Array:
        """The core's padded rows at the touched positions. They are fetched once for each core."""

        def make() -> Array:
            rows, width = core.at(self.owned).padded, core.matrix.shape[1]
            if self.group.size == 1:
                return rows
            out, self._room = self._room, None
            fits = out is not None and (out.shape[1], out.dtype) == (rows.shape[1], rows.dtype)
            if out is None or not fits or (self.in_place and out.ctypes.data != rows.ctypes.data):
                out = padded_zeros(len(self.touched), width, rows.dtype)
                out[: self.in_place] = rows[: self.in_place]
            return self._move(rows, out, width, to_owners=False)

        return core.derived(self, make)

    def reduce(self, partial: Array, width: int) -> Array:
        """Sum every process's padded rows, one for each touched position, at their owners.

        The caller gives `partial` up.
        """
        if self.group.size == 1:
            return partial
        self._room = partial
        out = (
            partial[: self.in_place] if self.in_place else padded_zeros(len(self.owned), width, partial.dtype)
        )
        return self._move(partial, out, width, to_owners=True)

    def release(self) -> None:
        """Let go of the last partial sums, if no fetch is coming soon."""
        self._room = None


def _send(group: Group, rows: Array, out: Array, width: int, source: _End, target: _End, add: bool) -> None:
    buffer = np.empty((len(source.rows), width), rows.dtype)
    threads.each(
        lambda span: move_rows(rows, source.rows[span], buffer[span], None), threads.shares(len(buffer), 4096)
    )
    move_rows(group.exchange(buffer, source.counts, target.counts), None, out, target.rows, add=add)


class SomeRows:
    """The plan to sum a few of a halo's rows at their owners: those with the ascending ids `hit`.

    Making it takes two steps, so that its messages can go with others. First the caller sends `places` along
    a route to `owners`, and then it calls `arrange`. Every process makes every call.
    """

    def __init__(self, halo: Halo, hit: Array) -> None:
        self.halo = halo
        self.kept, away = np.split(hit, [np.searchsorted(hit, halo.in_place)])
        self.owners = halo.owners.take(away - halo.in_place)
        self.places = halo.places.take(away - halo.in_place) if halo.group.size > 1 else away

    def arrange(self, route: Route, arrived: Array, width: int, dtype: np.dtype) -> tuple[Array, Array]:
        """(The row for each id that is hit, zeros to add to): first the owned rows that any process hits."""
        self.summed, kept = self.kept, np.arange(len(self.kept), dtype=np.uint32)
        if len(arrived):
            seen, rows = np.zeros(len(self.halo.owned), bool), np.empty(len(self.halo.owned), np.uint32)
            seen[self.kept] = seen[arrived] = True
            self.summed = np.flatnonzero(seen)
            rows[self.summed] = np.arange(len(self.summed), dtype=np.uint32)
            kept, arrived = rows.take(self.kept), rows.take(arrived)
        leaving = np.arange(len(self.summed), len(self.summed) + len(self.owners), dtype=np.uint32)
        self.ends = _End(leaving, route.sent), _End(arrived, route.arriving)
        targets = np.concatenate([kept, route.unsorted(leaving)])
        return targets, padded_zeros(len(self.summed) + len(leaving), width, dtype)

    def reduce(self, partial: Array, width: int) -> tuple[Array, Array]:
        """(Owned positions, their padded sums)."""
        if self.halo.group.size > 1:
            _send(self.halo.group, partial, partial, width, *self.ends, add=True)
        return self.halo.owned.take(self.summed), partial[: len(self.summed)]
