"""Decompositions that need no sweeps: HOSVD, and the SVDs of trains and rings.

Each gives cores as the loop holds them. Every process makes every call.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.spectral.boxes import Boxed
from dtn.fitting.spectral.unfoldings import SPARE, Cut, DenseUnfolding, SparseUnfolding
from dtn.layouts import DenseSource, Source, SparseSource
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory

SMALL_ENTRIES = 1 << 24  # the most that a sparse tensor is expanded to, without its empty slices
SAMPLE = 12  # columns for each row, from which a quick SVD estimates a wide unfolding's vectors


@dataclass(frozen=True)
class Wanted:
    """`ranks` lists each bond's; without them, `error` is the relative error allowed."""

    ranks: list[int] | None
    error: float = 0.0
    seed: int = 0
    quick: bool = False
    name: str = "an SVD"  # for messages

    def cut(self, bond: int, loss: float) -> Cut:
        return Cut(self.ranks[bond] if self.ranks else None, loss, self.quick, self.seed + bond)


def _boxed(source: Source, what: str) -> tuple[Boxed, list[Array | None]]:
    """The tensor with a last axis of size 1, and for each mode the positions of its slices, if not all."""
    group = source.group
    if isinstance(source, DenseSource):
        modes = [mode for modes in source.groups for mode in modes]
        offset, shape, sizes = (
            (*(each[mode] for mode in modes), last)
            for each, last in ((source.x.offset, 0), (source.shape, 1), (source.x.block.shape, 1))
        )
        return Boxed(source.block.reshape(sizes), offset, shape, group), [None] * len(modes)
    assert isinstance(source, SparseSource)
    if math.prod(source.sizes) > SMALL_ENTRIES:
        raise InputError(
            f"{what} needs a dense tensor, and this sparse one would have {math.prod(source.sizes):.3g} "
            "entries; give a rank, and use the method 'auto'"
        )
    occupied = [np.sort(group.concatenate(positions)) for positions in source.positions]
    array = np.zeros((*source.sizes, 1))
    array[..., 0][tuple(np.searchsorted(*pair) for pair in zip(occupied, source.columns, strict=True))] = (
        source.x.values
    )
    return Boxed.from_whole(group.sum(array), range(len(occupied)), group), list(occupied)


def _unfolding(source: Source, mode: int) -> DenseUnfolding:
    array, first = _boxed(source, "")[0], sum(map(len, source.groups[:mode]))
    own = list(range(first, first + len(source.groups[mode])))
    others = [axis for axis in range(len(array.shape)) if axis not in own]
    return DenseUnfolding(array.transposed(own + others), len(own))


def mode_vectors(source: Source, mode: int, cut: Cut) -> Core:
    """The leading left singular vectors of one mode's unfolding, or as many as there are."""
    if isinstance(source, SparseSource):
        return Core(SparseUnfolding(source, mode).leading(cut), source.positions[mode])
    unfolding = _unfolding(source, mode)
    return unfolding.boxed(unfolding.leading(cut)[0]).as_core(unfolding.axes)


def mode_range(source: Source, mode: int, rank: int, seed: int) -> Core:
    """An orthonormal basis of one mode's unfolding times a Gaussian matrix, at most as wide as the mode."""
    if isinstance(source, SparseSource):
        return Core(SparseUnfolding(source, mode).sketched(rank, seed), source.positions[mode])
    unfolding = _unfolding(source, mode)
    return unfolding.boxed(unfolding.sketched(min(rank, source.sizes[mode]), 0, seed)).as_core(unfolding.axes)


def with_core(source: Source, factors: list[Core]) -> list[Core]:
    """The best Tucker core for orthonormal factors, and then the factors."""
    terms, output, bonds = named_terms("tucker", len(factors))
    shape = [factor.values.shape[1] for factor in factors]
    with source.group.agreed():
        memory.require(source.group, 32 * math.prod(shape), f"a core of shape {tuple(shape)}")
    network = Network(terms, output, dict(zip(bonds, shape, strict=True)))
    model = Factorization("tucker", network, [Core(np.zeros(shape)), *factors], (), source.group)
    return [Core(source.project(model, 0)[0, : math.prod(shape)].reshape(shape)), *factors]


def hosvd(source: Source, wanted: Wanted) -> list[Core]:
    """Each factor from the whole tensor's unfolding. The modes' losses add up to a bound on the model's."""
    order = len(source.sizes)
    loss = (wanted.error * source.norm) ** 2 / order
    return with_core(source, [mode_vectors(source, mode, wanted.cut(mode, loss)) for mode in range(order)])


def _split(array: Boxed, axes: int, cut: Cut) -> tuple[Boxed, Boxed, float]:
    """(leading vectors, the array projected on them, the squared norm lost)."""
    unfolding, (rows, size) = DenseUnfolding(array, axes), map(math.prod, (array.shape[:axes], array.shape))
    if cut.quick and cut.rank and size > 1 << 20 and (stride := size // (SAMPLE * rows**2)) >= 3:
        basis, expected = unfolding.leading_in_sample(cut.rank, stride, cut.seed)
        rest = unfolding.projected(basis)
        total, kept = _squares(array), _squares(rest)
        if total - kept <= 1.5 * expected + 1e-12 * total:  # or else the sample missed heavy columns
            return unfolding.boxed(basis), rest, total - kept
    basis, lost = unfolding.leading(cut)
    return unfolding.boxed(basis), unfolding.projected(basis), lost


def _squares(array: Boxed) -> float:
    flat = array.values.ravel("K")
    return array.group.sum(float(flat @ flat))


def sequential_hosvd(source: Source, wanted: Wanted) -> list[Core]:
    """Each factor from what the earlier ones leave of a dense tensor. A sparse one gets `hosvd`."""
    if isinstance(source, SparseSource):
        return hosvd(source, wanted)
    order, loss = len(source.sizes), (wanted.error * source.norm) ** 2
    rest, factors = _boxed(source, wanted.name)[0], []
    for mode in range(order):
        basis, rest, lost = _split(rest, 1, wanted.cut(mode, loss / (order - mode)))
        rest, loss = rest.transposed([*range(1, order + 1), 0]), loss - lost
        factors.append(basis.as_core(1))
    return [Core(rest.whole()[0]), *factors]


def _with_axis_split(array: Boxed, axis: int, first: int) -> Boxed:
    """An axis that is whole on every process, as two, padded with zeros to a multiple of `first`."""
    second, pads = -(-array.shape[axis] // first), [(0, 0)] * len(array.shape)
    pads[axis] = 0, first * second - array.shape[axis]

    def spliced(sizes: tuple[int, ...], *pair: int) -> tuple[int, ...]:
        return (*sizes[:axis], *pair, *sizes[axis + 1 :])

    values = np.pad(array.values, pads) if pads[axis][1] else array.values
    return Boxed(
        values.reshape(spliced(values.shape, first, second)),
        *(spliced(array.offset, 0, 0), spliced(array.shape, first, second), array.group),
    )


def ring_svd(source: Source, wanted: Wanted, randomized: bool = False) -> list[Core]:
    """TR-SVD, which is TT-SVD if the closing bond has rank 1."""
    (rest, positions), order = _boxed(source, wanted.name), len(source.sizes)
    closing, loss = wanted.ranks[-1] if wanted.ranks else 1, (wanted.error * source.norm) ** 2
    cores = []
    for mode in range(order - 1):
        cut, axes = wanted.cut(mode, loss / (order - 1 - mode)), 2 if mode else 1
        if cut.rank and not mode and (cut := replace(cut, rank=cut.rank * closing)).rank > source.sizes[0]:  # type: ignore[operator]
            raise InputError(
                f"{wanted.name} needs the first core's ranks to multiply to at most the first mode's size, "
                f"{source.sizes[0]}, not {cut.rank}; lower them, or put a longer mode first"
            )
        if randomized and cut.rank:
            unfolding = DenseUnfolding(rest, axes)
            vectors = unfolding.sketched(cut.rank, SPARE, cut.seed)
            basis, rest, lost = unfolding.boxed(vectors), unfolding.projected(vectors), 0.0
        else:
            basis, rest, lost = _split(rest, axes, cut)
        if mode:
            basis = basis.transposed([1, 0, 2])
        else:  # the first bond is split in two, and the closing one takes the last axis
            basis = _with_axis_split(basis, 1, closing)
            rest = _with_axis_split(rest.cut_along(range(1, order)), 0, closing)
            rest = Boxed(rest.values[..., 0], rest.offset[:-1], rest.shape[:-1], rest.group)
            rest = rest.transposed([*range(1, order + 1), 0])
        cores.append(basis.as_core(1, positions[mode]))
        loss -= lost
    return [*cores, rest.transposed([1, 0, 2]).as_core(1, positions[-1])]


def randomized_ring_svd(source: Source, wanted: Wanted) -> list[Core]:
    return ring_svd(source, wanted, randomized=True)


def filled(network: Network, cores: list[Core]) -> list[Core]:
    """The cores, with zeros where the tensor had fewer singular vectors than a bond's rank."""

    def fill(number: int, core: Core) -> Core:
        shape = network.bond_shape(network.bonds(number))
        missing = np.subtract((*core.values.shape[: -len(shape)], *shape), core.values.shape)
        return Core(np.pad(core.values, [(0, n) for n in missing]), core.positions) if missing.any() else core

    return [fill(number, core) for number, core in enumerate(cores)]
