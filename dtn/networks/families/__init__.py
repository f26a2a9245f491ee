"""What is particular to each kind of network. A fit asks its family, and never which model it has."""

from collections.abc import Sequence

from dtn.networks.families.chain import Ring, Train
from dtn.networks.families.cp import CP
from dtn.networks.families.general import Family
from dtn.networks.families.pitf import PITF
from dtn.networks.families.tucker import Tucker
from dtn.networks.network import Network, named_terms
from dtn.networks.renaming import paired_bonds, with_ranks_of

FAMILIES = {family.kind: family for family in (Family(), CP(), PITF(), Tucker(), Train(), Ring())}


def recognised(kind: str, network: Network, sizes: Sequence[int]) -> tuple[Family, Network]:
    """The family of a model, and the network in that family's letters.

    An expression with the structure of a named model gets that model's family, unless this would cut a rank.
    """
    if kind != "network":
        return FAMILIES[kind], network
    for name in ("cp", "tucker", "tt", "tr"):
        terms, output, bonds = named_terms(name, len(network.output))
        named = Network(terms, output, dict.fromkeys(bonds, 1))
        if (pairs := paired_bonds(network, named)) is not None:
            named = with_ranks_of(named, network, pairs)
            if FAMILIES[name].admits(named, sizes):
                return FAMILIES[name], named
    return FAMILIES["network"], network
