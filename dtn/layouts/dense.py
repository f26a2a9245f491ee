"""A dense tensor arranged for a fit: each process multiplies its own block, with BLAS."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.errors import InputError
from dtn.layouts.halo import Halo
from dtn.layouts.on_demand import FullSource
from dtn.layouts.source import SharedSample, cut_bonds, kept_cores
from dtn.networks.contraction import Operand, contract, only
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import memory
from dtn.tensors.dense import DenseTensor


class DenseSource(FullSource):
    def __init__(self, x: DenseTensor, groups: list[list[int]]) -> None:
        super().__init__(x, groups)
        self.x = x
        # A block that is in memory as float64 is used as it is; any other needs room for a copy.
        as_is = not x.on_disk and x.block.dtype == np.float64 and x.block.flags.c_contiguous
        self._copy_bytes = 0 if as_is else 8 * math.prod(x.block.shape)
        self.readable = not self.group.any(2 * self._copy_bytes > memory.allowance(self.group))
        self._partial: tuple[dict[int, Core], Operand] | None = None

    @cached_property
    def halos(self) -> list[Halo]:
        def touched(modes: list[int]) -> Array:
            ranges = np.ix_(*(self.x.offset[mode] + np.arange(self.x.block.shape[mode]) for mode in modes))
            return np.ravel_multi_index(ranges, [self.shape[mode] for mode in modes]).ravel()

        pairs = zip(self.groups, self.positions, strict=True)
        return [Halo(self.group, touched(modes), owned) for modes, owned in pairs]

    @cached_property
    def block(self) -> Array:
        """This process's block in memory, with its modes merged."""
        with self.group.agreed():
            cure = "use a sampled method, or more processes"
            memory.require(self.group, 2 * self._copy_bytes, "reading the whole tensor", cure)
        block = np.asarray(self.x.block[...]).transpose([mode for modes in self.groups for mode in modes])
        return np.ascontiguousarray(block, np.float64).reshape([len(halo.touched) for halo in self.halos])

    @cached_property
    def norm(self) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self.group.sum(float(np.vdot(self.block, self.block)))
        return math.sqrt(squares) if 1e-280 < squares < math.inf else self.x.norm()

    def _first_modes(self, model: Factorization, mode: int) -> list[int]:
        """The modes to contract first, so that the result serves the next solves too: a dimension tree."""
        network, sizes, order = model.network, self.sizes, len(self.sizes)
        previous = (mode - 1) % order
        if order == 3 and 4 * network.width(network.core_of(previous)) <= sizes[previous]:
            return [previous]  # it serves two solves, whichever mode is next: three passes in two sweeps
        cut = min(range(1, order), key=lambda k: max(math.prod(sizes[:k]), math.prod(sizes[k:])))
        return list(range(cut, order) if mode < cut else range(cut))

    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        network, removed = model.network, [core, *without]
        own, bonds = only(network.terms[core], network.output), cut_bonds(network, removed)

        def operand(number: int) -> Operand:
            if not (modes := network.modes(number)):
                return model.cores[number].values, network.bonds(number)
            rows = self.halos[modes[0]].fetch(model.cores[number])[:, : network.width(number)]
            return rows.reshape(len(rows), *network.bond_shape(network.bonds(number))), network.stored(number)

        done, partial = self._partial or ({}, (self.block, network.output))
        if not done or core in done or any(model.cores[c] is not held for c, held in done.items()):
            self._partial, done, partial = None, {}, (self.block, network.output)
            self.work += self.block.size
            first = [network.core_of(m) for m in self._first_modes(model, (network.modes(core) or [0])[0])]
            letters = "".join(
                x for x in network.output if network.core_of(network.output.index(x)) not in first
            )
            letters += cut_bonds(network, first)
            sizes = dict(zip(network.output, self.sizes, strict=True)) | network.ranks
            if math.prod(sizes[letter] for letter in letters) <= math.prod(self.sizes):
                done = {number: model.cores[number] for number in first}
                partial = contract([partial, *map(operand, first)], letters), letters
                self._partial = done, partial
        rest = [
            c for with_mode in (True, False) for c in kept_cores(network, removed, with_mode) if c not in done
        ]
        result = contract([partial, *map(operand, rest)], own + bonds)
        width = math.prod(network.bond_shape(bonds))
        rows = padded_copy(result.reshape(-1, width))
        return self.halos[network.modes(core)[0]].reduce(rows, width) if own else self.group.sum(rows)

    def _inside(self, coords: Array, modes: Sequence[int]) -> Array:
        relative = coords[:, modes] - np.take(self.x.offset, modes)
        return ((relative >= 0) & (relative < np.take(self.x.block.shape, modes))).all(axis=1)

    def _read(self, mode: int | None, coords: Array) -> Array:
        others = [m for m in range(len(self.shape)) if m != mode]
        values = self.x.fibers(mode, (coords - self.x.offset)[:, others])
        if not math.isfinite(values.sum()) and not (finite := np.isfinite(values)).all():
            fiber, step = np.argwhere(~finite)[0]
            entry = [int(self.x.offset[m] + step if m == mode else at) for m, at in enumerate(coords[fiber])]
            raise InputError(f"the entry at {tuple(entry)} is {values[fiber, step]}")
        return values

    def values_at(self, coords: Array) -> Array:
        return self._read(None, coords)[:, 0]

    def tiles(self, mode: int, length: int) -> list[slice]:
        """A stored fiber is read whole."""
        return super().tiles(mode, length) if len(self.groups[mode]) > 1 else [slice(0, length)]

    def fibers(self, mode: int, indices: Array, positions: Array) -> Array:
        if len(self.groups[mode]) > 1:
            return super().fibers(mode, indices, positions)
        return self._read(self.groups[mode][0], self.coords(np.insert(indices, mode, 0, axis=1)))

    def project_fibers(self, mode: int, indices: Array, rows: Array) -> tuple[Array, Array]:
        others = [m for m in range(len(self.shape)) if m not in self.groups[mode]]
        sample, halo = SharedSample(self.group, indices, rows), self.halos[mode]
        inside = np.flatnonzero(self._inside(self.coords(np.insert(sample.indices, mode, 0, axis=1)), others))
        partial = self.fiber_sums(mode, sample.indices[inside], sample.rows(inside), halo.touched)
        return self.positions[mode], halo.reduce(partial, rows.shape[1])

    def entries(self, indices: Array) -> Array:
        coords, values = self.coords(indices), np.zeros(len(indices))
        inside = self._inside(coords, list(range(len(self.shape))))
        with self.group.agreed():
            values[inside] = self.values_at(coords[inside])
        return self.group.sum(values)
