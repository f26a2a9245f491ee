"""The design matrix of one core: the rest of the network, with a row for each fiber.

Here, and throughout a fit, a core has at most one data mode (see `merging`).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, contract, only, plan, primed
from dtn.networks.core import Core
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.networks.gram import Gram
from dtn.networks.network import Network
from dtn.parallel import threads


def connected_parts(network: Network, cores: list[int]) -> list[list[int]]:
    """The cores in groups that no bond joins, each in an order that grows along its bonds."""
    left, parts = {core: place for place, core in enumerate(cores)}, []
    unfollowed = {bond: network.holders[bond] for bond, rank in network.ranks.items() if rank > 1}
    while left:
        part = [next(iter(left))]
        del left[part[0]]
        for core in part:
            joined = {other for bond in network.bonds(core) for other in unfollowed.pop(bond, ())}
            part += sorted(filter(left.__contains__, joined), key=left.pop)
        parts.append(part)
    return parts


def cores_around(network: Network, core: int) -> list[int]:
    """The other cores, those that share a bond with this one first. A long row is walked in order."""
    if network.is_long_row:
        return [*range(core + 1, len(network.terms)), *range(core)]
    others = [other for other in range(len(network.terms)) if other != core]
    return sorted(others, key=lambda other: not only(network.bonds(other), network.bonds(core)))


@dataclass(frozen=True, eq=False)
class Design:
    """Some cores of a model, contracted: a row for each index of their modes, a column for each of `bonds`.

    Every process makes every call.
    """

    model: Factorization
    cores: list[int]
    bonds: str

    @classmethod
    def of(cls, model: Factorization, core: int) -> "Design":
        return cls(model, cores_around(model.network, core), model.network.bonds(core))

    @cached_property
    def modes(self) -> list[int]:
        """The modes that name a row, in the order of the columns of `indices`."""
        return sorted(mode for core in self.cores for mode in self.model.network.modes(core))

    @property
    def width(self) -> int:
        return math.prod(self.model.network.bond_shape(self.bonds))

    @property
    def factors(self) -> list[Core]:
        """The core of each of `modes`."""
        return [self.model.cores[self.model.network.core_of(mode)] for mode in self.modes]

    @cached_property
    def parts(self) -> list["Design"]:
        """Design matrices whose Kronecker product this one is."""
        network = self.model.network
        groups = connected_parts(network, self.cores)
        letters = ["".join(map(network.bonds, cores)) for cores in groups]
        wide = [bond for bond in self.bonds if network.ranks[bond] > 1]
        return [
            Design(self.model, cores, only(wide, held)) for cores, held in zip(groups, letters, strict=True)
        ]

    @cached_property
    def gram_matrix(self) -> Array:
        model = self.model
        absent = sorted(set(range(len(model.cores))).difference(self.cores))
        if model.network.is_long_row and absent and absent[-1] - absent[0] == len(absent) - 1:
            doubled = model.running_grams.outside(model.cores, range(absent[0], absent[-1] + 1), model.gram)
        else:
            doubled = [operand for core in self.cores for operand in model.gram(core)]
        return contract(doubled, self.bonds + primed(self.bonds)).reshape(self.width, self.width)

    @cached_property
    def gram(self) -> Gram:
        parts = [(part.bonds, part.gram_matrix) for part in self.parts]
        return Gram(self.bonds, self.model.network.ranks, parts)

    def columns(self, kept: Array) -> "Design":
        """Some columns of a Khatri-Rao product."""
        network = replace(self.model.network, ranks={self.bonds: len(kept)})
        cores = [Core(core.values[:, kept], core.positions) for core in self.model.cores]
        return replace(self, model=replace(self.model, network=network, cores=cores))

    @property
    def batch(self) -> int:
        """How many rows to contract at a time."""
        network = self.model.network
        terms = [BATCH * len(network.modes(core)) + network.bonds(core) for core in self.cores]
        largest = plan(terms, BATCH + self.bonds, {**network.ranks, BATCH: 1024}).largest // 1024
        return max(16, BATCH_ENTRIES // max(largest, self.width))

    def contracted(self, slices: dict[int, Operand], count: int) -> Array:
        """(count, width) rows, from a batch of slices of each core that has a data mode."""
        if not self.modes:
            return np.repeat(self._contracted(slices).reshape(1, -1), count, axis=0)
        rows = np.empty((count, self.width))

        def fill(span: slice) -> None:
            batch = {core: (values[span], term) for core, (values, term) in slices.items()}
            rows[span] = self._contracted(batch).reshape(-1, self.width)

        threads.each(fill, threads.spans(count, self.batch))
        return rows

    def _contracted(self, slices: dict[int, Operand]) -> Array:
        model = self.model
        operands = [
            slices.get(core, (model.cores[core].values, model.network.bonds(core))) for core in self.cores
        ]
        return contract(operands, BATCH + self.bonds)

    def slices(self, indices: Array) -> dict[int, Operand]:
        model, slices = self.model, {}
        for mode, positions in zip(self.modes, indices.T, strict=True):
            core = model.network.core_of(mode)
            slices[core] = model.rows(core, positions), BATCH + model.network.bonds(core)
        return slices

    def rows(self, indices: Array) -> Array:
        """The rows at (count, modes) positions; each process may ask for different ones."""
        return self.contracted(self.slices(indices), len(indices))

    def within(self, part: "Design") -> list[int]:
        """Which columns of `indices` belong to a part."""
        return [self.modes.index(mode) for mode in part.modes]
