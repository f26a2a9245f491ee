"""Telling when two networks are the same but for their letters and the order of their cores."""

from dataclasses import replace

import numpy as np

from dtn.networks.factorization import Factorization
from dtn.networks.network import Network


def _by_modes(network: Network) -> list[int]:
    return sorted(range(len(network.terms)), key=network.modes)


def _joined(network: Network) -> dict[str, list[bool]]:
    """For each bond, which cores it joins, with the cores in the order of their data modes."""
    terms = [network.terms[core] for core in _by_modes(network)]
    return {bond: [bond in term for term in terms] for bond in network.ranks}


def paired_bonds(given: Network, wanted: Network) -> dict[str, str] | None:
    """For each bond of `given`, the bond of `wanted` that joins the same cores. None if they differ.

    Cores are paired by their data modes. A bond of rank 1 needs no pair, and the ranks need not agree.
    """
    if [*map(wanted.modes, _by_modes(wanted))] != [*map(given.modes, _by_modes(given))]:
        return None
    pairs, theirs = {}, _joined(given)
    unpaired = sorted(given.ranks, key=lambda bond: given.ranks[bond] == 1)
    for bond, joined in _joined(wanted).items():
        if alike := [other for other in unpaired if theirs[other] == joined]:
            twin = min(alike, key=lambda other: given.ranks[other] != wanted.ranks[bond])
            pairs[twin] = bond
            unpaired.remove(twin)
    return None if any(given.ranks[bond] > 1 for bond in unpaired) else pairs


def with_ranks_of(wanted: Network, given: Network, pairs: dict[str, str]) -> Network:
    ranks = dict.fromkeys(wanted.ranks, 1) | {bond: given.ranks[twin] for twin, bond in pairs.items()}
    return replace(wanted, ranks=ranks)


def renamed(model: Factorization, wanted: Network) -> Factorization | None:
    """The same tensor with the letters and the order of `wanted`, and its own ranks; None if it differs."""
    given = model.network
    if given == wanted:
        return replace(model, cores=list(model.cores))
    if (pairs := paired_bonds(given, wanted)) is None:
        return None
    names = pairs | dict(zip(given.output, wanted.output, strict=True))
    network, cores = with_ranks_of(wanted, given, pairs), list(model.cores)
    for number, source in zip(_by_modes(wanted), _by_modes(given), strict=True):
        core, stored = model.cores[source], network.stored(number)
        letters = [names.get(letter, "?") for letter in given.stored(source)]
        values = core.values.transpose(np.argsort([stored.find(letter) for letter in letters]))
        sizes = core.values.shape[: len(network.modes(number))] + network.bond_shape(network.bonds(number))
        cores[number] = replace(core, values=values.reshape(sizes))
    return replace(model, network=network, cores=cores)
