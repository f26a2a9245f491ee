"""The starts that have a name. Every process makes every call."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.errors import InputError
from dtn.fitting.spectral import svd
from dtn.fitting.spectral.subspaces import SAMPLED_LINES, Cut
from dtn.kernels.columns import fill_uniform
from dtn.layouts import DenseSource, FunctionSource, Source, SparseSource
from dtn.layouts.shared_sample import SharedSample
from dtn.networks.core import Core, find
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES, Family
from dtn.parallel.routing import scramble
from dtn.parallel.tall_qr import tall_qr

DECOMPOSITIONS = {"tucker": svd.sequential_hosvd, "tt": svd.ring_svd}  # of the families that are trees


@dataclass(frozen=True)
class StartInputs:
    """What a start is made from. `model` has no cores yet."""

    source: Source
    model: Factorization
    seed: int
    sampled: bool  # the first sweep is sampled, so light rows can be left out

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.kind]

    def noise(self, core: int, low: float, positions: Array | None = None) -> Core:
        """Uniform numbers in [low, 1), which do not depend on the number of processes."""
        network, modes = self.model.network, self.model.network.modes(core)
        positions = self.source.positions[modes[0]] if modes and positions is None else positions
        rows = np.zeros(1, np.int64) if positions is None else positions
        padded = padded_zeros(len(rows), network.width(core), float)
        fill_uniform(rows, scramble(np.array([core]), self.seed)[0], network.width(core), low, padded)
        return Core.from_padded(padded, network.bond_shape(network.bonds(core)), positions)


def centred(inputs: StartInputs) -> list[Core]:
    return [inputs.noise(core, -1.0) for core in range(len(inputs.model.network.terms))]


def random(inputs: StartInputs) -> list[Core]:
    """Positive numbers for CP, whose data mostly are; elsewhere they make bonds nearly dependent."""
    if not inputs.model.network.is_khatri_rao:
        return centred(inputs)
    return [inputs.noise(core, 0.0) for core in range(len(inputs.model.network.terms))]


def _from_bases(inputs: StartInputs, name: str, basis: Callable[[int, int], Core]) -> list[Core]:
    """Each core that has a mode takes its columns from `basis(mode, width)`; the rest is random."""
    source, network, cores = inputs.source, inputs.model.network, centred(inputs)
    if isinstance(source, FunctionSource):
        raise InputError(f"the start {name!r} needs every value of a FunctionTensor")
    for mode, size in enumerate(source.sizes):
        core = cores[number := network.core_of(mode)]
        columns = basis(mode, network.width(number)).at(source.positions[mode]).values
        core.padded[:, : columns.shape[1]] = columns * np.sqrt(size / 3)  # as long as the random ones
    return svd.tucker_from_factors(source, cores[1:]) if inputs.model.kind == "tucker" else cores


def singular(inputs: StartInputs) -> list[Core]:
    """Leading singular vectors: sequentially truncated for dense Tucker and trains, or else mode by mode."""
    source, model, seed = inputs.source, inputs.model, inputs.seed
    if isinstance(source, DenseSource) and inputs.family.is_tree:
        lines = SAMPLED_LINES * (4 if inputs.sampled else 1)  # only exact sweeps regain what a start loses
        truncation = svd.Truncation(list(model.network.ranks.values()), seed=seed, quick=True, lines=lines)
        return DECOMPOSITIONS[model.kind](source, truncation)
    return _from_bases(
        inputs, "svd", lambda mode, width: svd.mode_vectors(source, mode, Cut(width, 0, True, seed + mode))
    )


def ranges(inputs: StartInputs) -> list[Core]:
    """The randomized range finder: a basis of each unfolding times a Gaussian matrix."""
    source, seed = inputs.source, inputs.seed
    return _from_bases(inputs, "range", lambda mode, width: svd.mode_range(source, mode, width, seed + mode))


def _sampled_ranges(inputs: StartInputs) -> list[Core]:
    """The range finder on a few fibers of a dense tensor: it costs no pass, and saves about two sweeps."""
    source, group = inputs.source, inputs.source.group
    rng = np.random.default_rng([inputs.seed, group.process])

    def basis(mode: int, width: int) -> Core:
        sizes, width = np.delete(source.sizes, mode), min(width, source.sizes[mode])
        indices = rng.integers(sizes, size=(len(group.share(8 * width)), len(sizes)))
        sample = SharedSample.from_shares(group, indices, rng.standard_normal((len(indices), width)))
        positions, image = source.project_fibers(mode, sample)
        # The noise fills the directions that these fibers lack.
        noise = inputs.noise(inputs.model.network.core_of(mode), -1.0).matrix[:, :width]
        largest = group.max(np.abs(image).max(initial=0)) or 1.0
        return Core(tall_qr(group, image[:, :width] / largest + 1e-6 * noise)[0], positions)

    return _from_bases(inputs, "data", basis)


def _distinct_draws(drawn: Array, most: int, seed: int) -> Array:
    some = drawn[np.random.default_rng(seed).permutation(len(drawn))[: 8 * most]]
    return some[np.sort(np.unique(some, axis=0, return_index=True)[1])][:most]


def _heavy_rows(inputs: StartInputs) -> list[Core]:
    """Random rows as heavy as their slices; in CP, each component also peaks at one drawn nonzero.

    So the first samples hit nonzeros, however sparse the tensor is.
    """
    source, network = inputs.source, inputs.model.network
    drawn, cores = source.group.concatenate(source.probe(inputs.seed + 1).coords), []
    peaks = _distinct_draws(drawn, network.width(0), inputs.seed) if network.is_khatri_rao else drawn[:0]
    for core in range(len(network.terms)):
        if not (modes := network.modes(core)):
            cores.append(inputs.noise(core, -1.0))
            continue
        owned, (heavy, counts) = source.positions[modes[0]], np.unique(drawn[:, modes[0]], return_counts=True)
        positions = heavy[find(owned, heavy)[1]] if inputs.sampled else owned
        rows, found = find(heavy, positions)
        shares = (
            np.where(found, counts[rows] if len(heavy) else 0, 0) / max(1, len(drawn))
        ) + 0.1 / source.sizes[modes[0]]
        cores.append(inputs.noise(core, 0.0 if network.is_khatri_rao else -1.0, positions))
        cores[-1].padded[...] *= np.sqrt(3 * shares)[:, None]
        if network.is_khatri_rao:
            rows, found = find(positions, peaks[:, modes[0]])
            cores[-1].values[rows[found], np.flatnonzero(found)] += 1
    return cores


def data(inputs: StartInputs) -> list[Core]:
    """The start that suits the tensor and the family."""
    source = inputs.source
    if isinstance(source, SparseSource):
        return _heavy_rows(inputs)
    if source.readable and inputs.family.is_tree:
        return singular(inputs)
    large = source.readable and source.entries_stored >= inputs.family.fiber_start_entries
    return _sampled_ranges(inputs) if large else centred(inputs)


STARTS: dict[str, Callable[[StartInputs], list[Core]]] = {
    "random": random,
    "centred": centred,
    "data": data,
    "svd": singular,
    "range": ranges,
}
