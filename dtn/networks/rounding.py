"""Any model as an orthonormal train, and the trains and Tucker models of lower rank that follow from it.

It goes by QR factorizations and SVDs, so it is accurate where Gram matrices would lose half the digits.
Every process makes every call.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.networks import trains
from dtn.networks.alignment import own_range
from dtn.networks.contraction import BATCH, Operand, contract, only
from dtn.networks.core import Core, owned_positions
from dtn.networks.factorization import Factorization
from dtn.networks.inner import contract_within_memory, modeless, one_mode_a_core
from dtn.networks.network import LONG, Network, named_network, unused_letters
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.parallel.tall_qr import tall_qr
from dtn.tensors.axes import Axis
from dtn.tensors.checks import length

MOST_EXPANDED = 1 << 20  # numbers in a train's cores


@dataclass(frozen=True)
class OrthonormalTrain:
    """Small left-orthonormal `cores`, whole on every process, over `bases` whose rows are split.

    The columns of basis k are orthogonal, and have the norm `lengths[k]`.
    """

    bases: list[Core]
    cores: list[Array]
    lengths: list[float]
    group: Group

    @classmethod
    def from_whole(cls, train: trains.BasisTrain, group: Group) -> "OrthonormalTrain":
        """Not collective."""
        train, bases = train.orthonormal(), []
        for basis in train.bases:
            positions = owned_positions(len(basis), group)
            bases.append(Core(basis[positions], positions))
        return cls(bases, train.cores, [math.sqrt(len(basis)) for basis in train.bases], group)

    @classmethod
    def of(cls, model: Factorization) -> "OrthonormalTrain":
        model = one_mode_a_core(model)
        network, waiting = model.network, modeless(model)
        bases, links = zip(*(_split(model, mode) for mode in range(len(model.axes))), strict=True)
        carried: Operand = np.ones(1), BATCH
        cores = []
        for mode, link in enumerate(links):
            last = mode == len(links) - 1
            joining = [operand for operand in waiting if last or only(operand[1], link[1])]
            waiting = [operand for operand in waiting if not (last or only(operand[1], link[1]))]
            operands = [carried, link, *joining]
            ahead = "".join(term for _, term in [*links[mode + 1 :], *waiting])
            bonds = only(dict.fromkeys("".join(term for _, term in operands)), ahead)
            core = contract_within_memory(model, operands, BATCH + network.output[mode] + bonds)
            if last:
                cores.append(core[:, :, None])
            else:
                basis, triangle = np.linalg.qr(core.reshape(math.prod(core.shape[:2]), -1))
                cores.append(basis.reshape(*core.shape[:2], -1))
                carried = triangle.reshape(-1, *core.shape[2:]), BATCH + bonds
        return cls(
            [basis.moved(model.group, None) for basis in bases], cores, [1.0] * len(cores), model.group
        )

    def norm(self) -> float:
        return length(self.cores[-1]) * math.prod(self.lengths)

    def expanded(self, cores: Sequence[Array]) -> list[Core]:
        """Small cores times the bases."""
        pairs = zip(self.bases, cores, strict=True)
        return [replace(basis, values=np.tensordot(basis.values, core, (1, 1))) for basis, core in pairs]

    def as_model(self, axes: tuple[Axis, ...]) -> Factorization:
        """A plain train, unless long modes would make its cores far larger than the bases."""
        shapes = [(axis.size, *core.shape[::2]) for axis, core in zip(axes, self.cores, strict=True)]
        network = named_network("tt", shapes)
        if len(axes) >= LONG or network.unknowns([axis.size for axis in axes]) <= MOST_EXPANDED:
            return Factorization("tt", network, self.expanded(self.cores), axes, self.group)
        spokes = unused_letters(network)[: len(axes)]
        small = [term[0] + spoke + term[2] for term, spoke in zip(network.terms, spokes, strict=True)]
        factors = [mode + spoke for mode, spoke in zip(network.output, spokes, strict=True)]
        ranks = network.ranks | {spoke: core.shape[1] for spoke, core in zip(spokes, self.cores, strict=True)}
        cores = [*map(Core, self.cores), *self.bases]
        return Factorization(
            "network", Network((*small, *factors), network.output, ranks), cores, axes, self.group
        )

    def decomposed(
        self, kind: str, ranks: Sequence[int] | None, error: float = 0.0
    ) -> tuple[list[Core], float]:
        """The cores of a Tucker model or else a train, and the relative error made.

        They have at most these `ranks`, or the lowest that keep within `error`.
        """
        if kind != "tucker":
            cores, made = trains.rounded(self.cores, ranks, error)
            return self.expanded(cores), made
        turns, made = trains.mode_bases(self.cores, ranks, error)
        shape = tuple(turn.shape[1] for turn in turns)
        with self.group.agreed():
            cure = "a train needs far less"
            memory.require(self.group, 48 * math.prod(shape), f"a Tucker core of shape {shape}", cure)
        parts = list(zip(self.bases, self.cores, turns, self.lengths, strict=True))
        centre = trains.dense([turn.T @ core * size for _, core, turn, size in parts])
        factors = [replace(basis, values=basis.values @ (turn / size)) for basis, _, turn, size in parts]
        return [Core(centre), *factors], made


def _split(model: Factorization, mode: int) -> tuple[Core, Operand]:
    """A mode's core as an orthonormal basis, and a small core in which the mode counts its columns."""
    number, group = model.network.core_of(mode), model.group
    core, letters = model.cores[number], model.network.stored(number)
    if 0 < group.sum(len(core.values)) <= model.network.width(number):
        whole = core.gather(group)
        basis = own_range(Core(np.eye(len(whole.values)), whole.positions), group)
        return basis, (whole.values, letters)
    columns, triangle = tall_qr(group, core.matrix)
    return replace(core, values=columns), (triangle.reshape(-1, *core.values.shape[1:]), letters)


def accurate_norm(model: Factorization) -> float:
    """As `Factorization.norm`, but right also where terms cancel, as in the difference of close models."""
    quick = model.norm()
    unsigned = [(np.abs(array), term) for core in range(len(model.cores)) for array, term in model.gram(core)]
    if 1e-6 * float(contract(unsigned, "")) < quick**2 < math.inf:
        return quick
    return OrthonormalTrain.of(model).norm()
