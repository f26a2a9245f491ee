"""A tensor projected on a randomized basis of each mode, which is what rTR-ALS sweeps over."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.fitting.spectral import svd
from dtn.fitting.spectral.subspaces import SPARE
from dtn.layouts import DenseSource, Source
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import Probe
from dtn.networks.contraction import product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.parallel.launch import local
from dtn.tensors.axes import plain_axes
from dtn.tensors.dense import DenseTensor


class CompressedSource(Source):
    """For exact sweeps only. Each solve puts its core within the basis, so the fits are the whole tensor's.

    Every process makes every call, and holds the small tensor.
    """

    readable = True

    def __init__(self, whole: Source, sides: list[int], seed: int) -> None:
        self.whole, self.group, self.groups = whole, whole.group, whole.groups
        self.positions, self.sizes, self.entries_stored = whole.positions, whole.sizes, whole.entries_stored
        self.bases = [svd.mode_range(whole, mode, side, seed + mode) for mode, side in enumerate(sides)]
        small = svd.tucker_from_factors(whole, self.bases)[0].values
        self.small = DenseSource(DenseTensor.from_whole(small, plain_axes(small.shape), local()), self.groups)

    @property
    def norm(self) -> float:
        return self.whole.norm

    def _shrunk(self, core: Core, mode: int) -> Core:
        def make() -> Core:
            rows = self.group.sum(product(self.bases[mode].values.T, core.at(self.positions[mode]).matrix))
            return Core(rows.reshape(len(rows), *core.values.shape[1:]), np.arange(len(rows)))

        return core.derived(self, make)

    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        cores = [self._shrunk(held, mode) for mode, held in enumerate(model.cores)]
        rows = self.small.project(replace(model, cores=cores, group=local()), core)
        return padded_copy(product(self.bases[core].values, rows[:, : model.network.width(core)]))

    def fit(self, model: Factorization) -> float:
        return self.whole.fit(model)

    def project_fibers(self, mode: int, sample: SharedSample) -> tuple[Array, Array]:
        return self.whole.project_fibers(mode, sample)

    def entries(self, indices: Array) -> Array:
        return self.whole.entries(indices)

    def probe(self, seed: int) -> Probe:
        return self.whole.probe(seed)


def compressed(source: Source, network: Network, seed: int) -> Source:
    """A ring's mode has no more dimensions than its core's width; twice as many leave room for noise."""
    sides = [min(size, 2 * network.width(mode) + SPARE) for mode, size in enumerate(source.sizes)]
    return source if sides == source.sizes else CompressedSource(source, sides, seed)
