"""Core consistency, a measure for choosing the rank of a CP model. Every process makes every call."""

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.problems.rows import KnownEntries
from dtn.fitting.residuals import residuals
from dtn.fitting.scoring import projected
from dtn.fitting.stage import Stage
from dtn.layouts.known import KnownSource
from dtn.networks.alignment import aligned
from dtn.networks.contraction import product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.matching import column_norms, require_cp, some_terms
from dtn.networks.merging import mode_groups
from dtn.networks.network import Network, named_terms
from dtn.networks.offsets import components_only, offset_modes
from dtn.parallel import memory
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor


class _WholeSolve(KnownEntries):
    """A fit takes a few steps in each sweep. Here there is no next sweep."""

    steps = 500
    reduction = 1e-16


def _tucker(core: Array, factors: list[Core], x: Any) -> Factorization:
    terms, output, bonds = named_terms("tucker", core.ndim)
    network = Network(terms, output, dict.fromkeys(bonds, len(core)))
    return Factorization("tucker", network, [Core(core), *factors], x.axes, x.group)


def _core_for_all(diagonal: Array, factors: list[Core], x: Any) -> Array:
    """The least-squares core is the tensor times the pseudo-inverse of each factor."""
    inverses = []
    for factor in factors:
        gram = factor.gram(x.group, len(diagonal))
        norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        inverse = np.linalg.pinv(gram / norms / norms[:, None], 1e-13, hermitian=True)
        values = product(factor.values, inverse / norms / norms[:, None])
        inverses.append(Core(values, factor.positions, factor.bounds))
    return np.array(projected(_tucker(diagonal, inverses, x), x, 0), np.float64)


def _core_for_known(diagonal: Array, factors: list[Core], x: SparseTensor) -> Array:
    """Filling in the model's own values would be cheaper, but each of them would vote for the model."""
    tucker = _tucker(diagonal, [factor.moved(x.group, None) for factor in factors], x)
    source = KnownSource(x, mode_groups(tucker.network), seed=None)
    return _WholeSolve(source, tucker, 0, Stage()).unconstrained().values


def _less(x: SparseTensor, model: Factorization) -> SparseTensor:
    """The known entries, less the model's values at them."""
    values = np.concatenate([data - fitted for _, data, fitted in residuals(model, x)])
    return SparseTensor.from_sorted(x.columns, values, x.axes, x.group)


def core_consistency(model: Factorization, x: Any) -> float:
    """Bro and Kiers's diagnostic, in percent, with each weight spread evenly over the factors.

    Only known entries count: NaN is unknown, and so is an absent entry if the model was fitted that way.
    """
    require_cp(model, "core consistency")
    model.objective.require_values("the core consistency")
    is_stored = isinstance(x, SparseTensor | DenseTensor)
    if model.objective.missing and not is_stored:
        raise InputError("core consistency over known entries needs stored entries, not a FunctionTensor")
    has_unknowns = model.objective.missing or (isinstance(x, DenseTensor) and np.isnan(x.sum()))
    x = x.known() if has_unknowns else x
    if is_stored:
        x.require_finite()
    if offsets := list(offset_modes(model)):
        x = _less(x, aligned(some_terms(model, offsets), x))
    model, order = aligned(components_only(model), x), len(model.axes)
    weights, norms = model.cores[-1].values, column_norms(model)
    rank = len(weights)
    with x.group.agreed():
        memory.require(x.group, 80 * rank**order, f"core consistency at rank {rank} and order {order}")
    lengths = (abs(weights) * norms.prod(axis=0)) ** (1 / order)
    factors = []
    for number in map(model.network.core_of, range(order)):
        core, scales = model.cores[number], lengths / np.where(norms[number] > 0, norms[number], np.inf)
        factors.append(Core(core.values * scales, core.positions, core.bounds))
    diagonal = np.zeros((rank,) * order)
    diagonal[(np.arange(rank),) * order] = np.where(weights < 0, -1, 1)
    best = (_core_for_known if has_unknowns else _core_for_all)(diagonal, factors, x)
    return 100 * (1 - float(np.square(best - diagonal).sum()) / rank)
