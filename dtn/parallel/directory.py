"""Rows that are owned by a process that uses them, and finding their owners."""

from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, part_of, scattered_owners, scramble


class Meeting:
    """The processes that name the same 64-bit key meet at one of them. Every process makes every call.

    Each process passes distinct `keys`. A host keeps the ascending `keys` that came to it.
    """

    def __init__(self, group: Group, keys: Array) -> None:
        self.route = Route(group, scattered_owners(keys, group.size))
        arrived = self.route.send(keys)
        self._order = np.argsort(arrived, kind="stable")
        ordered = arrived[self._order]
        self._firsts = np.flatnonzero(np.diff(ordered, prepend=~ordered[:1]))
        self._counts = np.diff(self._firsts, append=len(ordered))
        self.keys = ordered[self._firsts]

    def combined(self, values: Array, how: np.ufunc) -> Array:
        """From a value for each key that this process passed, one for each key that it hosts."""
        return how.reduceat(self.route.send(values)[self._order], self._firsts)

    def told(self, values: Array) -> Array:
        """From a value for each key that this process hosts, one for each key that it passed."""
        answers = np.empty(len(self._order), values.dtype)
        answers[self._order] = np.repeat(values, self._counts)
        return self.route.back(answers)

    def owners(self) -> Array:
        """For each hosted key, a process that passed it.

        An owner hears from all the others. So of two that a hash picks, the one that shares fewer keys is
        favoured, the more the wider their gap. A key of just two goes the other way, which evens out what
        each process sends and receives.
        """
        group = self.route.group
        senders = np.repeat(np.arange(group.size, dtype=np.int32), self.route.arriving)[self._order]
        shared = group.sum(
            np.bincount(senders[np.repeat(self._counts > 1, self._counts)], minlength=group.size)
        )
        first, second = (
            senders[self._firsts + part_of(scramble(self.keys, k), self._counts)] for k in (1, 2)
        )
        gap = (shared[first] - shared[second]) / np.maximum(shared[first] + shared[second], 1)
        chance = 2 * np.where(self._counts > 2, gap, -gap)
        return np.where(part_of(scramble(self.keys, 3), 1024) < 1024 * chance, second, first)


@dataclass(frozen=True, eq=False)
class Directory:
    """Who owns each row of one mode. A row's entry is on the process that its hash names.

    That process also owns any row that has no entry. Every process makes every call.
    """

    group: Group
    positions: Array
    owners: Array

    @classmethod
    def among_users(cls, group: Group, used: Array) -> tuple["Directory", Array]:
        """Give each row to a process that uses it. Also returns the owners of the distinct rows `used`."""
        meeting = Meeting(group, used)
        owners = meeting.owners()
        return cls(group, meeting.keys, owners), meeting.told(owners)

    def owners_of(self, positions: Array) -> Array:
        route = Route(self.group, scattered_owners(positions, self.group.size))
        asked = route.send(positions)
        owners = np.full(len(asked), self.group.process, np.int32)
        entries = np.searchsorted(self.positions, asked)
        listed = entries < len(self.positions)
        listed[listed] = self.positions[entries[listed]] == asked[listed]
        owners[listed] = self.owners[entries[listed]]
        return route.back(owners)
