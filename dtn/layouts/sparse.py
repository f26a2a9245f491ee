"""A sparse tensor arranged for a fit. One placement of the nonzeros serves exact and sampled sweeps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dtn.arrays import Array
from dtn.layouts import any_network, placement, products
from dtn.layouts.copies import Copy, sorted_copies
from dtn.layouts.halo import Halo, SomeRows
from dtn.layouts.numbering import Numbering, distinct
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import Probe, Source, cut_bonds, fit_from, kept_cores
from dtn.networks.contraction import Operand
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.directory import Directory
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.sparse import SparseTensor

PROBE_ENTRIES = 1 << 16
PROBE_BLOCK = 16

Rooted = tuple[Copy, list[Halo]]


class SparseSource(Source):
    """`copies[n]` is the copy rooted at mode n, and `halos[n]` the exchange plan of mode n.

    Rows are owned by hash, as a model's are outside a fit, until `own_touched_rows` is called.
    """

    readable = True

    def __init__(self, x: SparseTensor, groups: list[list[int]]) -> None:
        self.x, self.group, self.groups, self.entries_stored = x, x.group, groups, x.nnz
        self.columns = [
            np.ravel_multi_index([x.columns[m] for m in modes], [x.shape[m] for m in modes])
            if len(modes) > 1
            else x.columns[modes[0]]
            for modes in groups
        ]
        self._read = threads.each(distinct, self.columns)  # the positions in this process's share of x
        self.positions = [self._owned_by_hash(touched) for touched in self._read]
        self.sizes = self.group.sum(np.array([len(positions) for positions in self.positions])).tolist()
        self.copies: dict[int, Copy] = {}
        self.halos: list[Halo] = []
        self._directories: list[Directory] = []
        self._coming: Iterator[Copy] | None = None

    def own_touched_rows(self) -> None:
        if self.group.size > 1:
            self._place(own_touched=True)

    def _owned_by_hash(self, touched: Array) -> Array:
        if self.group.size == 1:
            return touched
        return distinct(Route(self.group, scattered_owners(touched, self.group.size)).send(touched))

    def _place(self, own_touched: bool) -> Iterator[Copy]:
        """Deal the nonzeros out and plan the halos. The copies are sorted as they are asked for."""
        group, arrays, touched = self.group, [*self.columns, self.x.values], self._read
        if group.size == 1:
            touched = self.positions
        else:
            cells = placement.best(group, self.columns, touched, self.sizes)
            if group.any((cells != group.process).any()):
                arrays = placement.delivered(group, cells, arrays)
                touched = threads.each(distinct, arrays[:-1])
        if own_touched:
            self.halos = list(map(self._shared_out, touched))
            self.positions = [halo.owned for halo in self.halos]
            self.rows_shared = group.sum(sum(len(halo.owners) for halo in self.halos)) / group.size
        else:
            self.halos = [Halo(group, *pair) for pair in zip(touched, self.positions, strict=True)]
        self._read, values = [], arrays.pop()
        self._coming = sorted_copies(arrays, values, [Numbering(h.touched) for h in self.halos], self.x.nnz)
        return self._coming

    def _shared_out(self, touched: Array) -> Halo:
        directory, owners = Directory.among_users(self.group, touched)
        self._directories.append(directory)
        mine = owners == self.group.process
        touched = np.concatenate([touched[mine], touched[~mine]])
        count = int(np.count_nonzero(mine))
        return Halo(self.group, touched, touched[:count], owners[~mine], in_place=count)

    def halo(self, mode: int, touched: Array) -> Halo:
        """The plan for rows that another arrangement of the nonzeros touches."""
        owners = self._directories[mode].owners_of(touched) if self._directories else None
        return Halo(self.group, touched, self.positions[mode], owners)

    def adopted(self, model: Factorization) -> Factorization:
        if not self._directories:
            return model
        cores = list(model.cores)
        for mode, directory in enumerate(self._directories if cores else []):
            core = cores[number := model.network.core_of(mode)]
            assert core.positions is not None
            core = core.sent(self.group, directory.owners_of(core.positions))
            cores[number] = Core.from_padded(core.padded, core.values.shape[1:], core.positions)
        return replace(model, cores=cores, directories=self._directories)

    @cached_property
    def norm(self) -> float:
        return self.x.norm()

    @property
    def entries_held(self) -> int:
        return sum(len(copy.values) for copy in self.copies.values())

    def arrange(self) -> None:
        for mode in range(len(self.groups)):
            self.rooted(mode)

    def rooted(self, mode: int) -> Rooted:
        """Without `arrange`, copies are sorted only as they are needed."""
        while mode not in self.copies:
            copy = next(self._coming or self._place(own_touched=False))
            self.copies[copy.modes[0]] = copy
            if len(self.copies) == len(self.groups):
                self._coming = iter(())  # frees what the sorts still hold
        return self.copies[mode], self.halos

    @property
    def cheapest_mode(self) -> int:
        return super().cheapest_mode if len(self.copies) == len(self.groups) else 0

    def serving(self, mode: int) -> Rooted:
        """The copy for a mode's MTTKRP. Where its own has short fibers, the one before may have long ones."""
        copy, halos = self.rooted(mode)
        before = self.copies.get((mode - 1) % 3) if len(self.groups) == 3 else None
        return before if before and not copy.long_fibers and before.long_fibers else copy, halos

    def _khatri_rao(self, model: Factorization, mode: int) -> Array:
        copy, halos = self.serving(mode)
        self.work += len(copy.values)
        cores = [model.cores[model.network.core_of(m)] for m in range(len(self.groups))]
        rows = {m: halos[m].fetch(core) for m, core in enumerate(cores) if m != mode}
        partial = products.khatri_rao(copy, mode, [rows[m] for m in copy.modes if m != mode])
        return halos[mode].reduce(partial, model.network.width(0))

    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        network, removed = model.network, [core, *without]
        root = (network.modes(core) or [self.cheapest_mode])[0]
        if network.is_khatri_rao:
            return self._khatri_rao(model, root)
        copy, halos = self.rooted(root)
        self.work += len(copy.values)

        def slices(mode: int) -> Operand:
            number = network.core_of(mode)
            return halos[mode].fetch(model.cores[number]), network.bonds(number)

        bonds, others = cut_bonds(network, removed), list(map(slices, copy.modes[1:]))
        fixed = [(model.cores[c].values, network.bonds(c)) for c in kept_cores(network, removed, False)]
        if not network.modes(core):
            return self.group.sum(any_network.project(copy, others, fixed, bonds, network, slices(root)))
        partial = any_network.project(copy, others, fixed, bonds, network)
        return halos[root].reduce(partial, int(np.prod(network.bond_shape(bonds))))

    def project_fibers(self, mode: int, sample: SharedSample) -> tuple[Array, Array]:
        copy, halos = self.rooted((mode + 1) % len(self.groups))
        found, lows, highs = copy.locate({m: sample.indices[:, m - (m > mode)] for m in copy.modes[:-1]})
        self.work += int((highs - lows).sum())
        hit, width = products.rows_hit(copy, lows, highs), sample.mine.shape[1]
        some = SomeRows(halos[mode], hit)
        to_holders, to_owners = Route.several(self.group, sample.holders.take(found), some.owners)
        asked, arrived = self.group.exchange_together(
            to_holders.outward(found.astype(np.uint32)), to_owners.outward(some.places)
        )
        targets, sums = some.arrange(to_owners, arrived, width, sample.mine.dtype)
        products.spread_fibers(copy, lows, highs, sample.answered(to_holders, asked), hit, targets, sums)
        return some.reduce(sums, width)

    def entries(self, indices: Array) -> Array:
        copy, values = self.rooted(0)[0], np.zeros(len(indices))
        found, lows, _ = copy.locate(dict(enumerate(indices.T)))
        values[found] = copy.decoded(lows)
        return self.group.sum(values)

    def probe(self, seed: int) -> Probe:
        """Nonzeros drawn in proportion to their squares, at even steps through the running sum."""
        values, whole = self.x.values, len(self.x.values) // PROBE_BLOCK * PROBE_BLOCK
        blocks, rest = values[:whole].reshape(-1, PROBE_BLOCK), values[whole:]
        masses = np.append(np.vecdot(blocks, blocks), rest @ rest)
        before = self.group.concatenate(masses.sum(keepdims=True))[: self.group.process].sum()
        edges = before + np.cumulative_sum(masses, include_initial=True)
        targets = np.arange(PROBE_ENTRIES) + np.random.default_rng(seed).random(PROBE_ENTRIES)
        targets *= self.norm**2 / PROBE_ENTRIES
        targets = targets[(edges[0] <= targets) & (targets < edges[-1])]
        chosen = np.searchsorted(edges, targets, "right") - 1
        # Only the blocks that hold a target are summed entry by entry.
        needed, places = np.unique(chosen, return_inverse=True)
        entries = (needed[:, None] * PROBE_BLOCK + np.arange(PROBE_BLOCK)).ravel()
        entries = entries[entries < len(values)]
        running = np.cumulative_sum(values[entries] ** 2, include_initial=True)
        within = running[places * PROBE_BLOCK] + targets - edges[chosen]
        picked = entries[np.searchsorted(running[1:-1], within, "right")]
        picked = picked[values[picked] != 0]
        return Probe(
            np.stack([column[picked] for column in self.columns], 1).astype(np.int64), values[picked]
        )

    def estimate_fit(self, model: Factorization, probe: Probe) -> float:
        """The model's norm is exact; only its inner product with the tensor is estimated."""
        ratio = self.group.sum(float(np.sum(model.predict(probe.coords) / probe.values))) / PROBE_ENTRIES
        return fit_from(self.norm, ratio * self.norm**2, model.norm())
