"""Decompositions that need no sweeps: HOSVD, and the SVDs of trains and rings.

Each gives cores as the loop holds them. Every process makes every call.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.spectral.boxes import SpreadArray
from dtn.fitting.spectral.dense_unfolding import DenseUnfolding
from dtn.fitting.spectral.sparse_unfolding import SparseUnfolding
from dtn.fitting.spectral.subspaces import SAMPLED_LINES, SPARE, Cut
from dtn.layouts import DenseSource, Source, SparseSource
from dtn.layouts.dense import SPARE_BYTES
from dtn.layouts.source import fit_from
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory

MOST_EXPANDED = 1 << 24  # the most that a sparse tensor is expanded to, without its empty slices
FINEST_IN_FLOAT32 = 1e-4  # the least error bound that leaves room for rounding a projection to float32


@dataclass(frozen=True)
class Truncation:
    """Where a decomposition cuts its SVDs: at each bond's `ranks` or, without them, to a relative `error`."""

    ranks: list[int] | None
    error: float = 0.0
    seed: int = 0
    quick: bool = False  # estimated vectors will do
    name: str = "an SVD"  # of whatever asked, for messages
    lines: int = SAMPLED_LINES

    def cut(self, bond: int, loss: float) -> Cut:
        rank = self.ranks[bond] if self.ranks else None
        return Cut(rank, loss, self.quick, self.seed + bond, lines=self.lines)


def _most_doubles(source: Source) -> float:
    """The entries of the largest projection that is kept in float64.

    A tensor of a narrow type must not grow to several times its size at the first cut.
    """
    if not isinstance(source, DenseSource) or source.dtype.itemsize >= 8:
        return math.inf
    return max(SPARE_BYTES, 0.4 * source.dtype.itemsize * source.entries_stored) / 8


class _SequentialCuts:
    """Cuts a tensor down one bond after another. What a cut leaves of its share of the loss passes on."""

    def __init__(self, source: Source, truncation: Truncation, cuts: int) -> None:
        self.source, self.truncation, self.cuts = source, truncation, cuts
        self.most_doubles, error = math.inf, truncation.error
        if (truncation.ranks or error >= FINEST_IN_FLOAT32) and _most_doubles(source) < source.entries_stored:
            self.most_doubles = _most_doubles(source)
            error = max(0, error - cuts * float(np.finfo(np.float32).eps))
        self.loss = (error * source.norm) ** 2

    def split(
        self, array: SpreadArray, axes: int, bond: int, times: int = 1
    ) -> tuple[SpreadArray, SpreadArray]:
        """(leading vectors, the array projected on them). A rank that is given is multiplied by `times`."""
        cut = self.truncation.cut(bond, self.loss / (self.cuts - bond))
        cut = replace(cut, rank=cut.rank and cut.rank * times, most_doubles=self.most_doubles)
        total = None if bond else self.source.norm**2
        basis, rest, lost = _unfolded(self.source, array, axes).split(cut, total)
        self.loss -= lost
        return basis, rest


def _unfolded(source: Source, array: SpreadArray, axes: int) -> DenseUnfolding:
    return DenseUnfolding(array, axes, source.reserved_bytes if isinstance(source, DenseSource) else 0)


def _spread(source: Source, what: str) -> tuple[SpreadArray, list[Array | None]]:
    """The tensor with a last axis of size 1, and for each mode the positions of its slices, if not all."""
    group = source.group
    if isinstance(source, DenseSource):
        modes = [mode for modes in source.groups for mode in modes]
        offset, shape = (tuple(each[mode] for mode in modes) for each in (source.x.offset, source.shape))
        values = source.stored.transpose(modes)[..., None]
        return SpreadArray(values, (*offset, 0), (*shape, 1), group), [None] * len(modes)
    assert isinstance(source, SparseSource)
    if math.prod(source.sizes) > MOST_EXPANDED:
        raise InputError(
            f"{what} needs a dense tensor, and this sparse one would have {math.prod(source.sizes):.3g} "
            "entries; give a rank, and use the method 'auto'"
        )
    occupied = [np.sort(group.concatenate(positions)) for positions in source.positions]
    array = np.zeros((*source.sizes, 1))
    array[..., 0][tuple(np.searchsorted(*pair) for pair in zip(occupied, source.columns, strict=True))] = (
        source.x.values
    )
    return SpreadArray.from_whole(group.sum(array), range(len(occupied)), group), list(occupied)


def _unfolding(source: Source, mode: int) -> DenseUnfolding:
    array, first = _spread(source, "")[0], sum(map(len, source.groups[:mode]))
    own = list(range(first, first + len(source.groups[mode])))
    others = [axis for axis in range(len(array.shape)) if axis not in own]
    return _unfolded(source, array.transposed(own + others), len(own))


def mode_vectors(source: Source, mode: int, cut: Cut) -> Core:
    """The leading left singular vectors of one mode's unfolding, or as many as there are."""
    if isinstance(source, SparseSource):
        return Core(SparseUnfolding(source, mode).leading(cut), source.positions[mode])
    unfolding = _unfolding(source, mode)
    return unfolding.spread(unfolding.leading(cut)[0]).as_core(unfolding.axes)


def mode_range(source: Source, mode: int, rank: int, seed: int) -> Core:
    """An orthonormal basis of one mode's unfolding times a Gaussian matrix, at most as wide as the mode."""
    if isinstance(source, SparseSource):
        return Core(SparseUnfolding(source, mode).sketched(rank, seed), source.positions[mode])
    unfolding = _unfolding(source, mode)
    return unfolding.spread(unfolding.sketched(min(rank, source.sizes[mode]), 0, seed)).as_core(
        unfolding.axes
    )


def _require_core(source: Source, shape: tuple[int, ...]) -> None:
    """Every process holds a Tucker core whole, and a few copies of it."""
    needed = 32 * math.prod(shape) + (source.reserved_bytes if isinstance(source, DenseSource) else 0)
    with source.group.agreed():
        memory.require(source.group, needed, f"a core of shape {shape}")


def tucker_from_factors(source: Source, factors: list[Core]) -> list[Core]:
    """The best Tucker core for orthonormal factors, and then the factors."""
    terms, output, bonds = named_terms("tucker", len(factors))
    shape = [factor.values.shape[1] for factor in factors]
    _require_core(source, tuple(shape))
    network = Network(terms, output, dict(zip(bonds, shape, strict=True)))
    model = Factorization("tucker", network, [Core(np.zeros(shape)), *factors], (), source.group)
    return [Core(source.project(model, 0)[0, : math.prod(shape)].reshape(shape)), *factors]


def hosvd(source: Source, truncation: Truncation) -> list[Core]:
    """Each factor from the whole tensor's unfolding. The modes' losses add up to a bound on the model's."""
    order = len(source.sizes)
    loss = (truncation.error * source.norm) ** 2 / order
    return tucker_from_factors(
        source, [mode_vectors(source, mode, truncation.cut(mode, loss)) for mode in range(order)]
    )


def sequential_hosvd(source: Source, truncation: Truncation) -> list[Core]:
    """Each factor from what the earlier ones leave of a dense tensor. A sparse one gets `hosvd`."""
    if isinstance(source, SparseSource):
        return hosvd(source, truncation)
    order = len(source.sizes)
    cuts = _SequentialCuts(source, truncation, order)
    rest, factors = _spread(source, truncation.name)[0], []
    for mode in range(order):
        basis, rest = cuts.split(rest, 1, mode)
        rest = rest.transposed([*range(1, order + 1), 0])
        factors.append(basis.as_core(1))
    _require_core(source, rest.shape[1:])
    return [Core(rest.whole()[0]), *factors]


def _with_axis_split(array: SpreadArray, axis: int, first: int) -> SpreadArray:
    """An axis that is whole on every process, as two, padded with zeros to a multiple of `first`."""
    second, pads = -(-array.shape[axis] // first), [(0, 0)] * len(array.shape)
    pads[axis] = 0, first * second - array.shape[axis]

    def spliced(sizes: tuple[int, ...], *pair: int) -> tuple[int, ...]:
        return (*sizes[:axis], *pair, *sizes[axis + 1 :])

    values = np.pad(array.values, pads) if pads[axis][1] else array.values
    values = values.reshape(spliced(values.shape, first, second))
    return replace(
        array, values=values, offset=spliced(array.offset, 0, 0), shape=spliced(array.shape, first, second)
    )


def ring_svd(source: Source, truncation: Truncation, randomized: bool = False) -> list[Core]:
    """TR-SVD, which is TT-SVD if the closing bond has rank 1."""
    order = len(source.sizes)
    rest, positions = _spread(source, truncation.name)
    closing = truncation.ranks[-1] if truncation.ranks else 1
    if truncation.ranks and truncation.ranks[0] * closing > source.sizes[0]:
        raise InputError(
            f"{truncation.name} needs the first core's ranks to multiply to at most the first mode's size, "
            f"{source.sizes[0]}, not {truncation.ranks[0] * closing}; lower them, or put a longer mode first"
        )
    cuts, cores = _SequentialCuts(source, truncation, order - 1), []
    for mode in range(order - 1):
        axes, times = (2, 1) if mode else (1, closing)
        if randomized and truncation.ranks:
            unfolding = _unfolded(source, rest, axes)
            vectors = unfolding.sketched(truncation.ranks[mode] * times, SPARE, truncation.seed + mode)
            basis, rest = unfolding.spread(vectors), unfolding.projected(vectors, overwrite=True)
        else:
            basis, rest = cuts.split(rest, axes, mode, times)
        if mode:
            basis = basis.transposed([1, 0, 2])
        else:  # the first bond is split in two, and the closing one takes the last axis
            basis = _with_axis_split(basis, 1, closing)
            rest = _with_axis_split(rest.cut_along(range(1, order)), 0, closing)
            rest = replace(rest, values=rest.values[..., 0], offset=rest.offset[:-1], shape=rest.shape[:-1])
            rest = rest.transposed([*range(1, order + 1), 0])
        cores.append(basis.as_core(1, positions[mode]))
    return [*cores, rest.transposed([1, 0, 2]).as_core(1, positions[-1])]


def randomized_ring_svd(source: Source, truncation: Truncation) -> list[Core]:
    return ring_svd(source, truncation, randomized=True)


def projection_fit(source: Source, model: Factorization) -> float:
    """The fit of a model from this file. It is an orthogonal projection, so its norm spares a pass."""
    first_rank = model.network.width(model.network.core_of(0))
    if first_rank * source.entries_stored / source.sizes[0] > _most_doubles(source):
        return source.fit(model)  # rounding to float32 has blurred the norm
    return fit_from(source.norm, model.norm() ** 2, model.norm())


def padded_to_ranks(network: Network, cores: list[Core]) -> list[Core]:
    """The cores, with zeros where the tensor had fewer singular vectors than a bond's rank."""

    def fill(number: int, core: Core) -> Core:
        shape = network.bond_shape(network.bonds(number))
        missing = np.subtract((*core.values.shape[: -len(shape)], *shape), core.values.shape)
        return Core(np.pad(core.values, [(0, n) for n in missing]), core.positions) if missing.any() else core

    return [fill(number, core) for number, core in enumerate(cores)]
