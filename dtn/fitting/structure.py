"""From a model's name and the ranks asked for, to a network that suits the tensor and fits in memory."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dtn.errors import InputError
from dtn.fitting.options import Options, require_number
from dtn.networks.contraction import BATCH, only, plan, primed, without
from dtn.networks.design import connected_parts, cores_around
from dtn.networks.families import Family
from dtn.networks.network import NAMED_MODELS, Network, named_terms, parse
from dtn.parallel import memory
from dtn.parallel.group import Group


def _ranks(model: str, bonds: str, rank: Any) -> dict[str, int]:
    free = bonds[:-1] if model == "tt" else bonds
    if isinstance(rank, Mapping):
        if set(rank) != set(free):
            raise InputError(
                f"give a rank for each of the bonds {', '.join(free)}, not for {', '.join(map(str, rank))}"
            )
        listed = [rank[bond] for bond in free]
    elif isinstance(rank, Sequence | np.ndarray) and not isinstance(rank, str):
        listed = list(rank)
        if model in ("tt", "tr") and len(listed) == len(bonds) + 1 and listed[0] == listed[-1]:
            listed.pop(0)  # TensorLy's form, which lists the closing bond at both ends
        if model == "tt" and listed[len(free) :] == [1]:
            listed.pop()
        if len(listed) != len(free):
            raise InputError(f"this model needs one rank for all its bonds, or {len(free)}, not {len(rank)}")
    else:
        listed = [rank] * len(free)
    for value in listed:
        require_number("a rank", value, 1, whole=True)
    return dict.fromkeys(bonds, 1) | dict(zip(free, map(int, listed), strict=True))


def network_for(model: str, rank: Any, order: int) -> Network:
    if model in NAMED_MODELS:
        terms, output, bonds = named_terms(model, order)
    else:
        terms, output = parse(model)
        bonds = without(dict.fromkeys("".join(terms)), output)
        if len(output) != order:
            raise InputError(f"the model {model!r} has {len(output)} data modes, but the tensor has {order}")
    ranks = _ranks(model, bonds, rank)
    if model == "pitf":
        ranks[bonds] *= math.comb(order, 2)
    return Network(terms, output, ranks)


def asked_network(options: Options, order: int) -> Network:
    """With ranks of one, if they are still to come from `init` or from an error bound."""
    return network_for(str(options.model), 1 if options.rank is None else options.rank, order)


def with_feasible_ranks(family: Family, network: Network, sizes: Sequence[int], group: Group) -> Network:
    """It says so if a rank is cut."""
    cut = family.feasible(network, sizes)
    if cut != network and group.process == 0:
        asked, kept = (",".join(map(str, family.listed_ranks(each))) for each in (network, cut))
        logging.getLogger("dtn").warning(f"ranks {asked} cut to {kept}: this tensor cannot use more")
    return cut


def _largest_array(network: Network, core: int) -> int:
    """The most numbers in one array while a core's Gram matrix and a few design rows are contracted."""
    largest = network.width(core) ** (2 if network.modes(core) else 1)
    if network.is_row and len(network.terms) > 4:  # it is contracted from its ends
        return largest
    ranks = network.ranks | {primed(bond): rank for bond, rank in network.ranks.items()} | {BATCH: 16}
    for part in connected_parts(network, cores_around(network, core)):
        bonds = [(network.bonds(other), bool(network.modes(other))) for other in part]
        doubled = [
            term for own, summed in bonds for term in ([own + primed(own)] if summed else [own, primed(own)])
        ]
        cut = only(network.bonds(core), "".join(doubled))
        rows = plan([BATCH * summed + own for own, summed in bonds], BATCH + cut, ranks)
        largest = max(largest, plan(doubled, cut + primed(cut), ranks).largest, rows.largest)
    return largest


def require_room(network: Network, sizes: Sequence[int], group: Group) -> None:
    """Refuse a network that cannot be held or contracted. Every process makes this call."""
    cores = range(len(network.terms))
    rows = [sizes[modes[0]] / group.size if (modes := network.modes(core)) else 1 for core in cores]
    with group.agreed():
        numbers = [count * min(network.width(core), 10**200) for core, count in zip(cores, rows, strict=True)]
        memory.require(
            group, 8 * (sum(numbers) + max(numbers)), "this model", "lower the rank, or use more processes"
        )
        largest = max(_largest_array(network, core) for core in cores)
        memory.require(group, 8 * 6 * largest, "contracting this network", "lower the rank")
