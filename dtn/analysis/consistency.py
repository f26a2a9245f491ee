"""Core consistency, a measure for choosing the rank of a CP model. Every process makes every call."""

from dataclasses import replace
from typing import Any

import numpy as np

from dtn.errors import InputError
from dtn.fitting.scoring import projected
from dtn.networks.alignment import aligned, counted_entries, has_unknowns
from dtn.networks.contraction import product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.matching import column_norms, require_cp
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory


def core_consistency(model: Factorization, tensor: Any) -> float:
    """Bro and Kiers's diagnostic, in percent, with each weight spread evenly over the factors."""
    require_cp(model, "core consistency")
    if has_unknowns(model):
        raise InputError("core consistency is not defined for a model fitted with unknown entries")
    tensor = counted_entries(model, tensor)
    model, order, group = aligned(model, tensor), len(model.axes), tensor.group
    weights, norms = model.cores[-1].values, column_norms(model)
    rank, scales = len(weights), (abs(weights) * norms.prod(axis=0)) ** (1 / order)
    with group.agreed():
        memory.require(group, 32 * rank**order, f"core consistency at rank {rank} and order {order}")
    # The least-squares Tucker core is the tensor times the pseudo-inverse of each factor.
    inverses = []
    for number in map(model.network.core_of, range(order)):
        units = model.cores[number].values / np.where(norms[number] > 0, norms[number], np.inf)
        inverse = np.linalg.pinv(group.sum(product(units.T, units)), 1e-13, hermitian=True)
        values = product(units, inverse / np.where(scales > 0, scales, np.inf))
        inverses.append(replace(model.cores[number], values=values))
    terms, output, bonds = named_terms("tucker", order)
    network, shape = Network(terms, output, dict.fromkeys(bonds, rank)), (rank,) * order
    tucker = Factorization("tucker", network, [Core(np.zeros(shape)), *inverses], tensor.axes, group)
    core = np.array(projected(tucker, tensor, 0), np.float64)
    core[(np.arange(rank),) * order] -= np.where(weights < 0, -1, 1)
    return 100 * (1 - float(np.vdot(core, core)) / rank)
