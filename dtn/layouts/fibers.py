"""A tensor's nonempty fibers along one mode, each whole on one process. Every process makes every call.

A hash of a fiber's labels decides its process and its place in the order. So any run of fibers is a random
sample, and a given share of the hashes holds the same fibers on any number of processes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.layouts.halo import Halo
from dtn.layouts.numbering import distinct
from dtn.layouts.sparse import SparseSource
from dtn.networks.core import Core, find
from dtn.parallel.routing import Route, fingerprints, part_of, scramble


class FiberSource(SparseSource):
    """For a fit that goes through `Fibers`, and so needs no sorted copy of the entries."""

    def arrange(self, only_exact_cp: bool = False) -> None:
        pass


@dataclass(frozen=True)
class Fibers:
    """Fiber f has the entries from `starts[f]` to `starts[f + 1]`.

    `ids[mode]` has a place in `halos[mode].touched` for each fiber, but for each entry in the target mode.
    """

    target: int
    names: Array  # ascending hashes
    starts: Array
    ids: dict[int, Array]
    values: Array
    halos: dict[int, Halo]

    @classmethod
    def of(cls, source: SparseSource, target: int, seed: int, dtype: str) -> "Fibers":
        """The values are in units of their mean."""
        group, columns = source.group, dict(enumerate(source.columns))
        values = (source.x.values / (source.x.sum() / source.x.nnz)).astype(dtype)
        names = fingerprints([column for mode, column in columns.items() if mode != target], seed)
        if group.size > 1:
            route = Route(group, part_of(scramble(names), group.size))
            names, values = route.send(names), route.send(values)
            columns = {mode: route.send(column) for mode, column in columns.items()}
        order = np.argsort(names)
        names = names[order]
        firsts = np.flatnonzero(np.append(True, names[1:] != names[:-1])[: len(names)])
        ids, halos = {}, {}
        for mode, column in columns.items():
            column = column[order if mode == target else order[firsts]].astype(np.int64)
            halos[mode] = Halo(group, touched := distinct(column), source.positions[mode])
            ids[mode] = find(touched, column)[0].astype(np.uint32)
        return cls(target, names[firsts], np.append(firsts, len(names)), ids, values[order], halos)

    def __len__(self) -> int:
        return len(self.names)

    def with_labels(self, labels: Array, owned: Array) -> "Fibers":
        """The same fibers, touching these ascending positions of the target, which include their own."""
        old = self.halos[self.target]
        ids = np.searchsorted(labels, old.touched).astype(np.uint32)[self.ids[self.target]]
        halos = self.halos | {self.target: Halo(old.group, labels, owned)}
        return replace(self, ids=self.ids | {self.target: ids}, halos=halos)

    def share(self, number: int, count: int) -> "Fibers":
        """The fibers in one of `count` equal shares of the hashes."""
        bounds = np.array([(part << 64) // count for part in range(1, count)], np.uint64)
        first, last = [0, *np.searchsorted(self.names, bounds), len(self)][number : number + 2]
        starts, fibers = self.starts[first : last + 1], slice(first, last)
        entries = slice(starts[0], starts[-1])
        ids = {mode: ids[entries if mode == self.target else fibers] for mode, ids in self.ids.items()}
        return Fibers(
            self.target, self.names[fibers], starts - starts[0], ids, self.values[entries], self.halos
        )

    def narrowed(self, modes: Iterable[int]) -> "Fibers":
        """The same fibers, with halos in these modes that exchange only the rows which they use."""
        ids, halos = dict(self.ids), dict(self.halos)
        for mode in modes:
            used, places = np.unique(ids[mode], return_inverse=True)
            ids[mode], old = places.astype(np.uint32), halos[mode]
            halos[mode] = Halo(old.group, old.touched[used], old.owned)
        return replace(self, ids=ids, halos=halos)

    def entry_names(self) -> Array:
        """A hash of each entry's coordinates."""
        labels = self.halos[self.target].touched[self.ids[self.target]]
        return fingerprints([np.repeat(self.names, np.diff(self.starts)), labels])

    def by_fiber(self, amounts: Array) -> Array:
        """The sum of the entries' amounts in each fiber."""
        return np.add.reduceat(amounts, self.starts[:-1], dtype=float) if len(self) else np.zeros(0)

    def without_empty(self) -> "Fibers":
        """Only the fibers that have a value other than zero."""
        kept, lengths = self.by_fiber(self.values) > 0, np.diff(self.starts)
        entries = np.repeat(kept, lengths)
        ids = {mode: ids[entries if mode == self.target else kept] for mode, ids in self.ids.items()}
        starts = np.cumulative_sum(lengths[kept], include_initial=True)
        return replace(self, names=self.names[kept], starts=starts, ids=ids, values=self.values[entries])

    def totals(self, mode: int, amounts: Array) -> Core:
        """For each owned position of a mode, the sum of every process's amounts at its entries."""
        halo, amounts = self.halos[mode], amounts if mode == self.target else self.by_fiber(amounts)
        mine = np.bincount(self.ids[mode], amounts, len(halo.touched)).astype(float)
        return Core(halo.reduce(mine[:, None], 1), halo.owned)
