"""Tucker: a core, and then a factor for each mode. Every process makes every call."""

import numpy as np

from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Family, Masks
from dtn.networks.gauge import push
from dtn.networks.network import Network


class Tucker(Family):
    """The factors are kept orthonormal, so solves lose no digits and leverage needs no pseudoinverse.

    Offsets are a constant last column in each factor. The core then holds every lower-order term.
    """

    kind = "tucker"
    is_tree = True

    def listed_ranks(self, network: Network) -> list[int]:
        return list(network.ranks.values())

    def offset_columns(self, order: int) -> int:
        return 1

    def held_columns(self, network: Network, has_offsets: bool) -> tuple[Masks, Masks]:
        factors = range(1, len(network.terms) if has_offsets else 0)
        return {core: np.arange(network.width(core)) == network.width(core) - 1 for core in factors}, {}

    def held_value(self, entry_size: float) -> float:
        return entry_size  # so that terms of every order change alike with the data's units

    def before_sweep(self, model: Factorization) -> None:
        for core in range(1, len(model.cores)):
            rank = model.network.width(core)
            gram, identity = model.cores[core].gram(model.group, rank), np.eye(rank)
            if np.abs(gram - identity).max() > 1e-13:
                self.after_solve(model, core)
            else:  # as `push` leaves it, so that a resumed run draws the samples of an unbroken one
                gram[...] = identity

    def after_solve(self, model: Factorization, core: int) -> None:
        if core > 0:
            push(model, core, model.network.bonds(core), 0)
