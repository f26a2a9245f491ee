"""How alike the models of two starts are, from 0 to 1. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.networks.contraction import Operand, contract, primed, product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.matching import factor_match


def _components(model: Factorization, rank: int) -> Factorization:
    """CP's first components, with weights of one."""
    cores = [Core(core.values[:, :rank], core.positions) for core in model.cores]
    bond = model.network.bonds(0)
    network = replace(model.network, terms=(*model.network.terms, bond), ranks={bond: rank})
    return replace(model, network=network, cores=[*cores, Core(np.ones(rank))])


def _inner(a: Factorization, b: Factorization) -> float:
    operands: list[Operand] = []
    for number, (ours, theirs) in enumerate(zip(a.cores, b.cores, strict=True)):
        bonds = a.network.bonds(number)
        if ours.positions is None:
            operands += [(ours.values, bonds), (theirs.values, primed(bonds))]
        else:
            cross = a.group.sum(product(ours.matrix.T, theirs.at(ours.positions).matrix))
            operands.append((cross.reshape(a.network.bond_shape(bonds) * 2), bonds + primed(bonds)))
    return float(contract(operands, ""))


def agreement(a: Factorization, b: Factorization, components: int | None) -> float:
    """For CP, the factor match score of so many components.

    Other models' cores are not unique, so it is 1 - ‖a - b‖ / ‖a‖, or 0 if that is negative.
    """
    if components is not None:
        return factor_match(_components(a, components), _components(b, components))
    squares = a.norm() ** 2
    return max(0.0, 1 - (max(0, squares - 2 * _inner(a, b) + b.norm() ** 2) / (squares or 1)) ** 0.5)
