"""Rings and trains: a three-way core for each mode. Every process makes every call."""

from collections.abc import Sequence

from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Family
from dtn.networks.gauge import push
from dtn.networks.network import Network


class Ring(Family):
    kind = "tr"
    fiber_start_entries = 0  # from random cores, a ring mostly ends in a local minimum

    def listed_ranks(self, network: Network) -> list[int]:
        return list(network.ranks.values())


class Train(Family):
    """A ring whose last bond has rank 1.

    The cores on both sides of the one being solved for are kept orthonormal, and so is its design matrix.
    """

    kind = "tt"
    is_tree = True

    def listed_ranks(self, network: Network) -> list[int]:
        return list(network.ranks.values())[:-1]

    def admits(self, network: Network, sizes: Sequence[int]) -> bool:
        return list(network.ranks.values())[-1] == 1 and super().admits(network, sizes)

    def before_sweep(self, model: Factorization) -> None:
        for core in range(len(model.cores) - 1, 0, -1):
            push(model, core, model.network.bonds(core)[0], core - 1)

    def after_solve(self, model: Factorization, core: int) -> None:
        if core < len(model.cores) - 1:
            push(model, core, model.network.bonds(core)[1], core + 1)
