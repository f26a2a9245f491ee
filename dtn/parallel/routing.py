"""Who owns a row, and sending rows to the processes that they belong to."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group


def mix(keys: Any, seed: Any) -> Any:
    """SplitMix64, written so that it serves for uint64 arrays and, compiled, for single numbers."""
    mixed = keys + np.uint64(0x9E3779B97F4A7C15) * (seed + np.uint64(1))
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def scramble(keys: Array, seed: int = 0) -> Array:
    """A seeded permutation of the 64-bit integers, the same on any process."""
    return mix(keys.astype(np.uint64), np.array([seed % 2**64], np.uint64))


def fingerprints(columns: list[Array], seed: int = 0) -> Array:
    """A 64-bit hash of each row of the columns."""
    mixed = scramble(columns[0], seed)
    for column in columns[1:]:
        mixed = scramble(mixed ^ column.astype(np.uint64), seed)
    return mixed


def part_of(hashes: Array, parts: int | Array) -> Array:
    """Which of `parts` equal ranges each 64-bit hash falls in."""
    return ((hashes >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)).astype(np.int32)


def fractions(hashes: Array) -> Array:
    """A number from 0 up to 1 for each 64-bit hash."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def scattered_owners(positions: Array, processes: int) -> Array:
    """Owners after a permutation that does not depend on the number of processes."""
    return part_of(scramble(positions), processes)


def range_bounds(group: Group, keys: Array) -> Array:
    """P - 1 keys that cut every process's ascending `keys` into P nearly equal ranges.

    Every process makes this call. A key belongs to process `searchsorted(bounds, key, "right")`.
    """
    step = max(1, group.sum(len(keys)) // (64 * group.size))
    picked = np.sort(group.concatenate(keys[step * group.process // group.size :: step]))
    if not len(picked):
        return np.zeros(group.size - 1, keys.dtype)
    return picked[np.arange(1, group.size) * len(picked) // group.size]


def range_shares(group: Group, count: int, key: Callable[[int], Any]) -> Array:
    """How many of `count` ascending items each process gets, by `range_bounds` for keys of any type."""
    step = max(1, group.sum(count) // (64 * group.size))
    mine = [key(item) for item in range(step * group.process // group.size, count, step)]
    picked = sorted(each for part in group.allgather(mine) for each in part)
    if not picked:
        return np.zeros(group.size, np.int64)
    bounds = [picked[len(picked) * process // group.size] for process in range(1, group.size)]
    return np.diff([0, *(bisect_left(range(count), bound, key=key) for bound in bounds), count])


class Route:
    """A plan, made once, to send row i of any array to `destinations[i]`, and answers back.

    Every process makes every call. Rows arrive ordered by sender, and in each sender's order.
    """

    def __init__(self, group: Group, destinations: Array, arriving: Array | None = None) -> None:
        """Given how many rows are `arriving` from each process, making the plan needs no call."""
        self.group = group
        # NumPy sorts 16-bit keys by radix, in linear time.
        narrow = destinations.astype(np.uint16) if group.size <= 1 << 16 else destinations
        self.order = np.argsort(narrow, kind="stable") if group.size > 1 else None
        self.sent = np.bincount(destinations, minlength=group.size)
        self.arriving = group.transpose(self.sent) if arriving is None else arriving

    @classmethod
    def several(cls, group: Group, *destinations: Array) -> list["Route"]:
        """Routes that are planned in one call."""
        sent = np.stack([np.bincount(each, minlength=group.size) for each in destinations], axis=1)
        return [cls(group, *pair) for pair in zip(destinations, group.transpose(sent).T, strict=True)]

    def outward(self, rows: Array) -> tuple[Array, Array, Array]:
        """Sending the rows, as one of the exchanges of `Group.exchange_together`."""
        return rows if self.order is None else rows.take(self.order, axis=0), self.sent, self.arriving

    def send(self, rows: Array) -> Array:
        return self.group.exchange(*self.outward(rows))

    def send_together(self, *arrays: Array) -> list[Array]:
        return self.group.exchange_together(*map(self.outward, arrays))

    def unsorted(self, arrived: Array) -> Array:
        """Answers that arrived by process, in the order of this process's rows."""
        if self.order is None:
            return arrived
        result = np.empty_like(arrived)
        result[self.order] = arrived
        return result

    def back(self, answers: Array) -> Array:
        """One answer for each row that arrived; returns those to this process's rows, in its order."""
        return self.unsorted(self.group.exchange(answers, self.arriving, self.sent))
