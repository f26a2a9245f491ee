"""Contracting one model with another over their data modes. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.networks.alignment import own_range
from dtn.networks.contraction import Operand, contract, plan, primed, product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, unused_letters
from dtn.parallel import memory


def one_mode_a_core(model: Factorization) -> Factorization:
    """The same tensor in float64. A core's later data modes become bonds, each to an identity matrix."""
    network, group = model.network, model.group
    terms, ranks = [network.stored(number) for number in range(len(model.cores))], dict(network.ranks)
    cores = [replace(core, values=np.asarray(core.values, np.float64)) for core in model.cores]
    later = [mode for number in range(len(cores)) for mode in network.modes(number)[1:]]
    for mode, bond in zip(later, unused_letters(network), strict=False):
        letter, size = network.output[mode], model.axes[mode].size
        with group.agreed():
            memory.require(group, 8 * size**2, f"taking the mode {model.modes[mode]!r} off its core")
        terms[network.core_of(mode)] = terms[network.core_of(mode)].replace(letter, bond)
        terms.append(letter + bond)
        cores.append(own_range(Core(np.eye(size), np.arange(size)), group))
        ranks[bond] = size
    return replace(model, kind="network", network=Network(tuple(terms), network.output, ranks), cores=cores)


def mode_product(a: Factorization, b: Factorization, mode: int) -> list[Operand]:
    """The two models' cores of a mode, summed over it. `b`'s bonds are primed."""
    ours, theirs = (model.network.core_of(mode) for model in (a, b))
    bonds, others, group = a.network.bonds(ours), primed(b.network.bonds(theirs)), a.group
    core, partner = a.cores[ours], b.cores[theirs]
    assert core.positions is not None
    rows = partner.rows(np.asarray(core.positions), group)
    if a.axes[mode].size <= min(a.network.width(ours), b.network.width(theirs)):
        letter = a.network.output[mode]  # so few rows are smaller than their product
        return [(group.concatenate(core.values), letter + bonds), (group.concatenate(rows), letter + others)]
    total = group.sum(product(core.matrix.T, rows.reshape(len(rows), b.network.width(theirs))))
    return [(total.reshape(core.values.shape[1:] + rows.shape[1:]), bonds + others)]


def modeless(model: Factorization, dropped: tuple[int, ...] = ()) -> list[Operand]:
    """The cores that have no data mode."""
    numbers = [k for k, core in enumerate(model.cores) if core.positions is None and k not in dropped]
    return [(model.cores[k].values, model.network.bonds(k)) for k in numbers]


def contract_within_memory(model: Factorization, operands: list[Operand], output: str) -> np.ndarray:
    sizes = {letter: size for array, term in operands for letter, size in zip(term, array.shape, strict=True)}
    largest = plan([term for _, term in operands], output, sizes).largest
    memory.require(model.group, 24 * largest, "contracting these two networks")
    return contract(operands, output)


def inner(a: Factorization, b: Factorization) -> float:
    """The sum of the products of the entries of two models that have the same axes."""
    a, b = one_mode_a_core(a), one_mode_a_core(b)
    operands = modeless(a) + [(values, primed(bonds)) for values, bonds in modeless(b)]
    operands += [operand for mode in range(len(a.axes)) for operand in mode_product(a, b, mode)]
    return float(contract_within_memory(a, operands, ""))
