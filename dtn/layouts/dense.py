"""A dense tensor arranged for a fit: each process multiplies its own block, with BLAS."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.errors import InputError
from dtn.layouts.halo import Halo
from dtn.layouts.on_demand import FullSource
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import cut_bonds, kept_cores
from dtn.layouts.tiles import contract_in_tiles
from dtn.networks.contraction import Operand, only
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.parallel import memory
from dtn.tensors.blocks import box_at, is_fortran, release_pages, sum_of_squares
from dtn.tensors.dense import DenseTensor

INTERPRETER_BYTES = 150 << 20  # Python with its libraries and kernels, and the tiles that are in use
SPARE_BYTES = 1 << 25  # that a fit may take beside a block, however small it is


class DenseSource(FullSource):
    """The block keeps its stored type, and is widened to float64 a tile at a time."""

    def __init__(self, x: DenseTensor, groups: list[list[int]]) -> None:
        super().__init__(x, groups)
        self.x, self.dtype = x, x.stored_type()
        block = x.block
        self._used_as_is = isinstance(block, np.ndarray) and block.dtype == self.dtype and block.flags.forc
        size = self.dtype.itemsize * math.prod(block.shape)
        copies = (not self._used_as_is and not x.on_disk) + any(len(modes) > 1 for modes in groups)
        self.reserved_bytes = INTERPRETER_BYTES + size * (1 + copies)
        # A block that is in memory already, and needs no copy, can always be read.
        self._needed_to_read = self.reserved_bytes + size // 4 if x.on_disk or copies else 0
        allowed = memory.allowance(self.group)
        self.readable = not self.group.any(self._needed_to_read > allowed)
        spare = min(allowed - self.reserved_bytes, max(SPARE_BYTES, size // 3 if copies else size))
        self._most_kept = self.group.min(spare / 8 if size else math.inf)  # entries of a partial contraction
        # The block contracted with some cores, and then that contracted with more of them.
        self._partials: list[tuple[dict[int, Core], Operand]] = []

    @cached_property
    def halos(self) -> list[Halo]:
        def touched(modes: list[int]) -> Array:
            ranges = np.ix_(*(self.x.offset[mode] + np.arange(self.x.block.shape[mode]) for mode in modes))
            return np.ravel_multi_index(ranges, [self.shape[mode] for mode in modes]).ravel()

        pairs = zip(self.groups, self.positions, strict=True)
        return [Halo(self.group, touched(modes), owned) for modes, owned in pairs]

    @cached_property
    def stored(self) -> Array:
        """This process's block, contiguous in memory or in a memory map."""
        with self.group.agreed():
            cure = "use a sampled method, or more processes"
            memory.require(self.group, self._needed_to_read, "reading the whole tensor", cure)
            block = self.x.block if self._used_as_is else self._copy()
        self.x = DenseTensor.from_block(block, self.x.offset, self.x.axes, self.group)  # for sampled fibers
        return block

    def _copy(self) -> Array:
        x, values = self.x, np.empty(self.x.block.shape, self.dtype, "F" if is_fortran(self.x.block) else "C")
        for offset, slab in x.slabs(dtype=None):
            values[box_at(np.subtract(offset, x.offset), slab.shape)] = slab
            release_pages(x.block)
        return values

    @cached_property
    def block(self) -> Array:
        """The same with its modes merged."""
        block = self.stored.transpose([mode for modes in self.groups for mode in modes])
        return block.reshape([math.prod(self.stored.shape[mode] for mode in modes) for modes in self.groups])

    @cached_property
    def norm(self) -> float:
        squares = self.group.sum(sum_of_squares(self.stored))
        return math.sqrt(squares) if 1e-280 < squares < math.inf else self.x.norm()

    @cached_property
    def _longest_sides(self) -> list[int]:
        """Of any process's block."""
        return self.group.max(np.array(self.block.shape)).tolist()

    def _first_modes(self, model: Factorization, mode: int) -> list[int]:
        """The modes to contract first, so that the result serves the next solves too: a dimension tree."""
        network, sizes, order = model.network, self.sizes, len(self.sizes)
        previous = (mode - 1) % order
        width, other = (network.width(network.core_of(m % order)) for m in (previous, mode + 1))
        if order == 3 and 4 * width <= sizes[previous] and width <= 3 * other:
            return [previous]  # it serves two solves, whichever mode is next: three passes in two sweeps
        cut = min(range(1, order), key=lambda k: max(math.prod(sizes[:k]), math.prod(sizes[k:])))
        return list(range(cut, order) if mode < cut else range(cut))

    def _is_worth_keeping(self, network: Network, letters: str) -> bool:
        def entries(sides: list[int]) -> int:
            sizes = dict(zip(network.output, sides, strict=True)) | network.ranks
            return math.prod(sizes[letter] for letter in letters)

        shrinks = entries(self.sizes) <= math.prod(self.sizes)
        return shrinks and entries(self._longest_sides) <= self._most_kept

    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        network, removed = model.network, [core, *without]
        own, bonds = only(network.terms[core], network.output), cut_bonds(network, removed)

        def operand(number: int) -> Operand:
            if not (modes := network.modes(number)):
                return model.cores[number].values, network.bonds(number)
            rows = self.halos[modes[0]].fetch(model.cores[number])[:, : network.width(number)]
            return rows.reshape(len(rows), *network.bond_shape(network.bonds(number))), network.stored(number)

        def is_current(done: dict[int, Core]) -> bool:
            return core not in done and all(held in model.cores[c : c + 1] for c, held in done.items())

        def keep(cores: list[int]) -> None:
            done, partial = self._partials[-1] if self._partials else ({}, (self.block, network.output))
            letters = "".join(x for m, x in enumerate(network.output) if network.core_of(m) not in cores)
            letters += cut_bonds(network, cores)
            if (new := [c for c in cores if c not in done]) and self._is_worth_keeping(network, letters):
                values = contract_in_tiles(partial, [*map(operand, new)], letters)
                self._partials.append(({c: model.cores[c] for c in cores}, (values, letters)))

        self._partials = [each for each in self._partials if is_current(each[0])]
        if not self._partials:
            self.work += self.block.size
            keep([network.core_of(m) for m in self._first_modes(model, (network.modes(core) or [0])[0])])
        rest, inner = (kept_cores(network, removed, with_mode) for with_mode in (True, False))
        if own and inner:  # what the factors leave of the block serves a Tucker core's solve too
            keep(rest)
        done, partial = self._partials[-1] if self._partials else ({}, (self.block, network.output))
        result = contract_in_tiles(partial, [operand(c) for c in rest + inner if c not in done], own + bonds)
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

    def project_fibers(self, mode: int, sample: SharedSample) -> tuple[Array, Array]:
        others = [m for m in range(len(self.shape)) if m not in self.groups[mode]]
        halo = self.halos[mode]
        inside = np.flatnonzero(self._inside(self.coords(np.insert(sample.indices, mode, 0, axis=1)), others))
        partial = self.fiber_sums(mode, sample.indices[inside], sample.rows(inside), halo.touched)
        return self.positions[mode], halo.reduce(partial, sample.mine.shape[1])

    def entries(self, indices: Array) -> Array:
        coords, values = self.coords(indices), np.zeros(len(indices))
        inside = self._inside(coords, list(range(len(self.shape))))
        with self.group.agreed():
            values[inside] = self.values_at(coords[inside])
        return self.group.sum(values)
