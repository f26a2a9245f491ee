"""A sparse tensor arranged for a fit.

Exact sweeps keep the nonzeros on a process grid. Sampled sweeps keep each mode's copy with the owners
of that mode's rows, so that only design rows travel. On one process the two are the same.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, repeat

import numpy as np

from dtn.arrays import Array
from dtn.layouts import any_network, placement, products
from dtn.layouts.copies import Copy, distinct, sorted_copies
from dtn.layouts.halo import Halo, sum_at_owners
from dtn.layouts.source import Probe, SharedSample, Source, cut_bonds, fit_from, kept_cores
from dtn.networks.contraction import Operand
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.sparse import SparseTensor

PROBE_ENTRIES = 1 << 16
PROBE_BLOCK = 16

Rooted = tuple[Copy, list[Halo]]


class SparseSource(Source):
    """`copies[n]` is the copy rooted at mode n, with the exchange plan of each of its modes."""

    readable = True

    def __init__(self, x: SparseTensor, groups: list[list[int]]) -> None:
        self.x, self.group, self.groups, self.entries_stored = x, x.group, groups, x.nnz
        self.columns = [
            np.ravel_multi_index([x.columns[m] for m in modes], [x.shape[m] for m in modes])
            if len(modes) > 1
            else x.columns[modes[0]]
            for modes in groups
        ]
        self.positions = [self._owned(touched) for touched in threads.each(distinct, self.columns)]
        self.sizes = [self.group.sum(len(positions)) for positions in self.positions]
        self.copies: dict[int, Rooted] = {}
        self.sampled = False
        self._coming: Iterator[Rooted] | None = None

    def _owned(self, touched: Array) -> Array:
        if self.group.size == 1:
            return touched
        return distinct(Route(self.group, scattered_owners(touched, self.group.size)).send(touched))

    @cached_property
    def norm(self) -> float:
        return self.x.norm()

    @property
    def entries_held(self) -> int:
        return sum(len(copy.values) for copy, _ in self.copies.values())

    def arrange(self, sampled: bool) -> None:
        if sampled != self.sampled and self.group.size > 1:
            self.copies, self.sampled, self._coming = {}, sampled, None
        for mode in range(len(self.groups)):
            self.rooted(mode)

    def rooted(self, mode: int) -> Rooted:
        """Without `arrange`, copies are sorted only as they are needed."""
        self._coming = self._coming or self._layout()
        while mode not in self.copies:
            copy, halos = next(self._coming)
            self.copies[copy.modes[0]] = copy, halos
        if len(self.copies) == len(self.groups):
            self._coming = iter(())  # frees what the sorts still hold
        return self.copies[mode]

    def _layout(self) -> Iterator[Rooted]:
        group, order = self.group, len(self.groups)
        if group.size == 1:
            return self._sorted([*self.columns, self.x.values])
        if not self.sampled:
            return self._sorted(self._delivered(placement.on_grid(group, self.columns, self.sizes)))
        # The copy that ends with a mode starts with the next one.
        shares = (self._delivered(placement.with_owners(group, column)) for column in self.columns)
        return (
            next(islice(self._sorted(share), order - 1 - mode, None)) for mode, share in enumerate(shares)
        )

    def _delivered(self, destinations: Array) -> list[Array]:
        return placement.delivered(self.group, destinations, [*self.columns, self.x.values])

    def _sorted(self, arrays: list[Array]) -> Iterator[Rooted]:
        """`arrays` holds the columns and then the values, and is emptied."""
        values = arrays.pop()
        touched = self.positions if self.group.size == 1 else threads.each(distinct, arrays)
        halos = [Halo(self.group, *pair) for pair in zip(touched, self.positions, strict=True)]
        return zip(sorted_copies(arrays, values, touched, self.x.nnz), repeat(halos))

    @property
    def cheapest_mode(self) -> int:
        return super().cheapest_mode if len(self.copies) == len(self.groups) else 0

    def serving(self, mode: int) -> Rooted:
        """The copy for a mode's MTTKRP. Where its own has short fibers, the one before may have long ones."""
        copy, halos = self.rooted(mode)
        if len(self.groups) == 3 and not copy.long_fibers and (before := (mode - 1) % 3) in self.copies:
            previous, its_halos = self.copies[before]
            if its_halos is halos and previous.long_fibers:  # the same halos mean the same nonzeros
                return previous, halos
        return copy, halos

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

    def project_fibers(self, mode: int, indices: Array, rows: Array) -> tuple[Array, Array]:
        copy, _ = self.rooted((mode + 1) % len(self.groups))
        sample = SharedSample(self.group, indices, rows)
        found, lows, highs = copy.locate(np.roll(sample.indices, -mode, axis=1))
        self.work += int((highs - lows).sum())
        ids, sums = products.spread_fibers(copy, lows, highs, sample.rows(found))
        return sum_at_owners(self.group, copy.touched[mode][ids], sums)

    def entries(self, indices: Array) -> Array:
        copy, values = self.rooted(0)[0], np.zeros(len(indices))
        found, lows, _ = copy.locate(indices)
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
