"""A sparse tensor arranged for a fit. One placement of the nonzeros serves exact and sampled sweeps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dtn.arrays import Array
from dtn.kernels.columns import pass_squares, sum_squares
from dtn.layouts import any_network, placement, products
from dtn.layouts.copies import Copy, first_copy
from dtn.layouts.halo import Halo, SomeRows
from dtn.layouts.numbering import distinct, encoded, numbered, numbered_column, touched_by
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import Probe, Source, cut_bonds, fit_from, kept_cores
from dtn.networks.contraction import Operand
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.directory import Directory
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.coded import Coded
from dtn.tensors.ordering import ascends
from dtn.tensors.sparse import SparseTensor

PROBE_ENTRIES = 1 << 16
PROBE_BLOCK = 32
ENTRIES_PER_ROW = 16  # of a sorted copy, that take the memory of one row of sums

Rooted = tuple[Copy, list[Halo]]


class SparseSource(Source):
    """`copies[n]` is the copy rooted at mode n, if it was needed. `halos[n]` plans mode n's exchanges.

    Rows are owned by hash, as a model's are outside a fit, until `own_touched_rows` is called.
    """

    readable = True

    def __init__(self, x: SparseTensor, groups: list[list[int]]) -> None:
        self.x, self.group, self.groups, self.entries_stored = x, x.group, groups, x.nnz
        self._read = threads.each(self._numbered, groups)  # this process's share of x
        self.positions = [self._owned_by_hash(touched_by(column)) for column in self._read]
        self.sizes = self.group.sum(np.array([len(positions) for positions in self.positions])).tolist()
        self.copies: dict[int, Copy] = {}
        self.halos: list[Halo] = []
        self._directories: list[Directory] = []

    def _numbered(self, modes: list[int]) -> Coded:
        return (
            numbered_column(self.x, modes[0])
            if len(modes) == 1
            else numbered(self._merged(modes), self.x.nnz)
        )

    def _merged(self, modes: list[int]) -> Array:
        columns = [self.x.coded_columns[mode][:] for mode in modes]
        return (
            columns[0] if len(modes) == 1 else np.ravel_multi_index(columns, [self.x.shape[m] for m in modes])
        )

    @property
    def columns(self) -> list[Array]:
        """The positions of this process's share of x, in the merged modes."""
        return list(map(self._merged, self.groups))

    def own_touched_rows(self) -> None:
        if self.group.size > 1:
            self._place(own_touched=True)

    def _owned_by_hash(self, touched: Array) -> Array:
        if self.group.size == 1:
            return touched
        return distinct(Route(self.group, scattered_owners(touched, self.group.size)).send(touched))

    def _place(self, own_touched: bool) -> None:
        """Deal the nonzeros out, plan the halos, and make the first copy."""
        x, group, columns = self.x, self.group, list(self._read)
        in_order = sum(self.groups, []) == list(range(len(x.shape)))
        cells = placement.best(group, columns, self.sizes) if group.size > 1 else None
        if cells is not None and group.any((cells != group.process).any()):
            *moved, numbers = placement.delivered(group, cells, [*columns, x.coded_values])
            in_order, values = ascends(moved), encoded(Coded.plain(numbers), x.nnz)
            del cells, numbers
            columns = [numbered(moved.pop(0), x.nnz) for _ in columns]
        else:
            values = x.coded_values = encoded(x.coded_values, x.nnz)
        touched = list(map(touched_by, columns)) if group.size > 1 else self.positions
        if own_touched:
            self.halos = list(map(self._shared_out, touched))
            self.positions = [halo.owned for halo in self.halos]
            self.rows_shared = group.sum(sum(len(halo.owners) for halo in self.halos)) / group.size
        else:
            self.halos = [Halo(group, *pair) for pair in zip(touched, self.positions, strict=True)]
        self.copies[0] = first_copy(columns, values, [halo.touched for halo in self.halos], in_order)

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

    def arrange(self, only_exact_cp: bool = False) -> None:
        for mode in range(len(self.groups)):
            _ = self.serving(mode)[0].long_fibers if only_exact_cp else self.rooted(mode)

    def rooted(self, mode: int) -> Rooted:
        """Without `arrange`, copies are sorted only as they are needed."""
        if not self.copies:
            self._place(own_touched=False)
        if mode not in self.copies:
            self.copies[mode] = self.rooted((mode + 1) % len(self.groups))[0].preceding()
        return self.copies[mode], self.halos

    @property
    def cheapest_mode(self) -> int:
        return super().cheapest_mode if len(self.copies) == len(self.groups) else 0

    def serving(self, mode: int) -> Rooted:
        """The copy for a mode's MTTKRP. The first serves all, but then each thread needs its own sums."""
        first, halos = self.rooted(0)
        spare_rows = (threads.count() - 1) * len(halos[mode].touched)
        return self.rooted(mode if spare_rows * ENTRIES_PER_ROW > len(first.values) else 0)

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
        values = self.x.coded_values
        masses = np.empty(-(-len(values) // PROBE_BLOCK))
        sum_squares(values.codes, values.table, PROBE_BLOCK, masses)
        before = self.group.concatenate(masses.sum(keepdims=True))[: self.group.process].sum()
        edges = before + np.cumulative_sum(masses, include_initial=True)
        targets = np.arange(PROBE_ENTRIES) + np.random.default_rng(seed).random(PROBE_ENTRIES)
        targets *= self.norm**2 / PROBE_ENTRIES
        targets = targets[(edges[0] <= targets) & (targets < edges[-1])]
        chosen = np.searchsorted(edges, targets, "right") - 1
        picked = chosen * PROBE_BLOCK
        pass_squares(values.codes, values.table, targets - edges[chosen], picked)
        picked = picked[values[picked] != 0]
        return Probe(np.stack([column[picked] for column in self._read], 1, dtype=np.int64), values[picked])

    def estimate_fit(self, model: Factorization, probe: Probe) -> float:
        """The model's norm is exact; only its inner product with the tensor is estimated."""
        ratio = self.group.sum(float(np.sum(model.predict(probe.coords) / probe.values))) / PROBE_ENTRIES
        return fit_from(self.norm, ratio * self.norm**2, model.norm())
