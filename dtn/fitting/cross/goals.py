"""How accurate a cross approximation must be, for the model that is to be made from it."""

import math

from dtn.fitting.cross.growth import MOST_RANK, Goal
from dtn.networks import trains
from dtn.networks.network import Network, cuts

BELOW_TRUNCATION = 0.14  # an error of this share of the model's own adds 1% to it


def _train_ranks(network: Network, order: int) -> list[int]:
    """Ranks at which a train can hold whatever the network can."""
    with_mode = [network.bonds(network.core_of(mode)) for mode in range(order)]
    without = "".join(network.bonds(core) for core in range(len(network.terms)) if not network.modes(core))
    either_side = zip(cuts([without, *with_mode])[2:-1], cuts([*with_mode, without])[1:-2], strict=True)
    return [min(MOST_RANK, *(math.prod(network.bond_shape(cut)) for cut in pair)) for pair in either_side]


def goal_for(shape: tuple[int, ...], error: float | None, kind: str, network: Network) -> Goal:
    """Half of an error that was asked for, or else a small share of the least that the network must make."""
    if error is not None:
        return Goal(lambda train: error / 2)
    ranks = _train_ranks(network, len(shape))
    finest = 1e-13 if kind in ("tt", "tucker") else 1e-8  # other networks are limited by normal equations

    def wanted(train: trains.BasisTrain) -> float:
        cores = train.orthonormal().cores
        if kind == "tucker":
            truncation = trains.mode_bases(cores, list(network.ranks.values()), 0)[1]
        else:
            truncation = trains.rounded(cores, ranks, 0)[1]
        return max(finest, BELOW_TRUNCATION * truncation)

    return Goal(wanted, max(ranks))
