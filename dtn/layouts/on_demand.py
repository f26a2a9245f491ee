"""Tensors with a value at every position, of which a sampled fit reads only what it draws."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.errors import InputError
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import Probe, Source
from dtn.networks.contraction import product
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads
from dtn.parallel.routing import scattered_owners
from dtn.tensors.dense import DenseTensor
from dtn.tensors.function import FunctionTensor

PROBE_ENTRIES = 1 << 14
TILE = 1 << 12  # positions of a long mode that are read at a time


class FullSource(Source):
    def __init__(self, x: DenseTensor | FunctionTensor, groups: list[list[int]]) -> None:
        self.shape, self.group, self.groups, self.entries_stored = x.shape, x.group, groups, x.nnz
        self.sizes = [math.prod(x.shape[mode] for mode in modes) for modes in groups]

    @cached_property
    def positions(self) -> list[Array]:  # type: ignore[override]
        def owned(span: slice) -> Array:
            positions = np.arange(span.start, span.stop)
            return positions[scattered_owners(positions, self.group.size) == self.group.process]

        return [np.concatenate([owned(span) for span in threads.spans(size, 1 << 20)]) for size in self.sizes]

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

    def fibers(self, mode: int, indices: Array, positions: Array) -> Array:
        """(count, positions): part of each fiber along a mode."""
        every = np.repeat(np.insert(indices, mode, 0, axis=1), len(positions), axis=0)
        every[:, mode] = np.tile(positions, len(indices))
        return self.values_at(self.coords(every)).reshape(len(indices), len(positions))

    def tiles(self, mode: int, length: int) -> list[slice]:
        return threads.spans(length, TILE)

    def fiber_sums(self, mode: int, indices: Array, rows: Array, positions: Array) -> Array:
        total = padded_zeros(len(positions), rows.shape[1], float)
        self.work += len(indices) * len(positions)
        with self.group.agreed():
            for tile in self.tiles(mode, len(positions)):
                for span in threads.spans(len(indices), BATCH_ENTRIES // max(1, tile.stop - tile.start)):
                    total[tile] += product(self.fibers(mode, indices[span], positions[tile]).T, rows[span])
        return total

    def probe(self, seed: int) -> Probe:
        indices = np.random.default_rng(seed).integers(self.sizes, size=(PROBE_ENTRIES, len(self.sizes)))
        mine = self.group.share(PROBE_ENTRIES)
        return Probe(indices[mine], self.entries(indices)[mine])


class FunctionSource(FullSource):
    """Each process computes the parts of fibers that lie in its own rows."""

    readable = False

    def __init__(self, x: FunctionTensor, groups: list[list[int]]) -> None:
        super().__init__(x, groups)
        self.x = x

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

    def entries(self, indices: Array) -> Array:
        with self.group.agreed():
            values = self.values_at(self.coords(indices[self.group.share(len(indices))]))
        return self.group.concatenate(values)
