"""Tensors with a value at every position, of which a sampled fit reads only what it draws."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.errors import InputError
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import Probe, Source
from dtn.networks.contraction import product
from dtn.networks.core import owned_positions
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads
from dtn.tensors.dense import DenseTensor
from dtn.tensors.function import FunctionTensor
from dtn.tensors.values import CachedFunction

PROBE_ENTRIES = 1 << 14
TILE = 1 << 12  # positions of a long mode that are read at a time


class FullSource(Source):
    probe_size = PROBE_ENTRIES

    def __init__(self, x: DenseTensor | FunctionTensor, groups: list[list[int]]) -> None:
        self.shape, self.group, self.groups, self.entries_stored = x.shape, x.group, groups, x.nnz
        self.sizes = [math.prod(x.shape[mode] for mode in modes) for modes in groups]

    @cached_property
    def positions(self) -> list[Array]:  # type: ignore[override]
        return [owned_positions(size, self.group) for size in self.sizes]

    def coords(self, indices: Array) -> Array:
        """Positions in the merged modes as the tensor's own coordinates."""
        if self.groups == [[mode] for mode in range(len(self.shape))]:
            return indices
        coords = np.empty((len(indices), len(self.shape)), np.int64)
        for modes, column in zip(self.groups, indices.T, strict=True):
            coords[:, modes] = np.stack(np.unravel_index(column, [self.shape[mode] for mode in modes]), 1)
        return coords

    @abstractmethod
    def values_at(self, coords: Array) -> Array:
        """Checked values at coordinates that this process can read."""

    def fiber_coords(self, mode: int, indices: Array, positions: Array) -> Array:
        every = np.repeat(np.insert(indices, mode, 0, axis=1), len(positions), axis=0)
        every[:, mode] = np.tile(positions, len(indices))
        return self.coords(every)

    def fibers(self, mode: int, indices: Array, positions: Array) -> Array:
        """(count, positions): part of each fiber along a mode."""
        return self.values_at(self.fiber_coords(mode, indices, positions)).reshape(
            len(indices), len(positions)
        )

    def tiles(self, mode: int, length: int) -> list[slice]:
        return threads.spans(length, TILE)

    def pieces(self, mode: int, count: int, length: int) -> list[tuple[slice, slice]]:
        """Batches of so many fibers of this length: which fibers, and which part of each."""
        tiles = [(tile, BATCH_ENTRIES // max(1, tile.stop - tile.start)) for tile in self.tiles(mode, length)]
        return [(span, tile) for tile, most in tiles for span in threads.spans(count, most)]

    def fiber_sums(self, mode: int, indices: Array, rows: Array, positions: Array) -> Array:
        total = padded_zeros(len(positions), rows.shape[1], float)
        self.work += len(indices) * len(positions)
        with self.group.agreed():
            for span, tile in self.pieces(mode, len(indices), len(positions)):
                total[tile] += product(self.fibers(mode, indices[span], positions[tile]).T, rows[span])
        return total

    def probe(self, seed: int) -> Probe:
        indices = np.random.default_rng(seed).integers(self.sizes, size=(self.probe_size, len(self.sizes)))
        mine = self.group.share(self.probe_size)
        return Probe(indices[mine], self.entries(indices)[mine])


class FunctionSource(FullSource):
    """Each process computes the parts of fibers that lie in its own rows."""

    readable = False

    def __init__(self, x: FunctionTensor, groups: list[list[int]]) -> None:
        super().__init__(x, groups)
        self.x = x
        if isinstance(x, CachedFunction) and x.cache.budget is not None:
            self.probe_size = min(PROBE_ENTRIES, 1 + x.cache.budget // 10)

    @property
    def norm(self) -> float:
        return self.x.norm()

    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        raise InputError("an exact solve needs every value of a FunctionTensor; use a sampled method")

    def values_at(self, coords: Array) -> Array:
        return self.x.values_at(coords)

    def project_fibers(self, mode: int, sample: SharedSample) -> tuple[Array, Array]:
        positions = self.positions[mode]
        return positions, self.fiber_sums(
            mode, sample.indices, sample.rows(np.arange(len(sample.indices))), positions
        )

    def fiber_sums(self, mode: int, indices: Array, rows: Array, positions: Array) -> Array:
        total = padded_zeros(len(positions), rows.shape[1], float)
        self.work += len(indices) * len(positions)
        pieces = self.pieces(mode, len(indices), len(positions))
        batches = [partial(self.fiber_coords, mode, indices[span], positions[tile]) for span, tile in pieces]
        for number, values in enumerate(self.x.in_rounds(batches)):
            span, tile = pieces[number]
            total[tile] += product(values.reshape(len(rows[span]), len(total[tile])).T, rows[span])
        return total

    def entries(self, indices: Array) -> Array:
        return self.group.concatenate(self.x.fetched(self.coords(indices[self.group.share(len(indices))])))
