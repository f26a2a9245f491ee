"""Two measures for choosing the rank of a CP model. Every process makes every call."""

from dataclasses import replace
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.contraction import product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory
from dtn.tensors.alignment import aligned, counted_entries, has_unknowns, on_group


def _require_cp(model: Factorization, what: str) -> None:
    if model.kind != "cp":
        raise InputError(f"{what} is defined for CP models, not for {model.kind}")


def column_norms(model: Factorization) -> Array:
    """(modes, rank): the norms of the columns of a CP or PITF model's factors."""
    squares = [np.einsum("ia,ia->a", c.values, c.values, dtype=np.float64) for c in model.cores[:-1]]
    return np.sqrt(model.group.sum(np.array(squares)))


def factor_match(a: Factorization, b: Factorization, weights: bool = True) -> float:
    """The mean likeness of the best pairing of components, as `dtn.factor_match` describes it."""
    from scipy.optimize import linear_sum_assignment

    for model in (a, b):
        _require_cp(model, "the factor match score")
    a = on_group(a, b.group) if b.group.size > a.group.size else a
    norms = [column_norms(a), column_norms(b)]
    sizes = [abs(m.cores[-1].values) * n.prod(axis=0) for m, n in zip((a, b), norms, strict=True)]
    likeness = np.outer(sizes[0] > 0, sizes[1] > 0).astype(np.float64)
    moved = aligned(b, a)
    for number, core in enumerate(moved.cores[:-1]):
        mode = moved.network.modes(number)[0]
        ours = a.cores[mode]
        assert ours.positions is not None
        inner = a.group.sum(
            product(np.asarray(ours.values, np.float64).T, core.rows(ours.positions, a.group))
        )
        lengths = np.outer(norms[0][mode], norms[1][number])
        likeness *= np.minimum(abs(inner) / np.where(lengths > 0, lengths, 1), 1)
    if weights:
        larger = np.maximum.outer(*sizes)
        likeness *= np.minimum.outer(*sizes) / np.where(larger > 0, larger, 1)
    likeness[np.outer(sizes[0] == 0, sizes[1] == 0)] = 1
    return float(likeness[linear_sum_assignment(likeness, maximize=True)].mean())


def core_consistency(model: Factorization, tensor: Any) -> float:
    """Bro and Kiers's diagnostic, in percent, with each weight spread evenly over the factors."""
    from dtn.fitting.scoring import projected

    _require_cp(model, "core consistency")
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
