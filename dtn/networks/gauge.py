"""Changing the basis on a bond, without changing the tensor. Every process makes every call."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.networks.contraction import contract, primed, without
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.parallel.launch import local
from dtn.parallel.tall_qr import tall_qr


def push(model: Factorization, core: int, bond: str, neighbour: int) -> None:
    """Make a core orthonormal over a bond, and move the rest of it into the neighbour."""
    network, old, other = model.network, model.cores[core], model.cores[neighbour]
    axis = network.stored(core).index(bond)
    values = np.moveaxis(old.values, axis, -1)
    group = local() if old.positions is None else model.group
    basis, triangle = tall_qr(group, values.reshape(-1, network.ranks[bond]))
    model.cores[core] = Core(np.moveaxis(basis.reshape(values.shape), -1, axis), old.positions)
    if network.bonds(core) == bond and triangle.diagonal().all():  # its Gram matrix then needs no sum
        model.cores[core].derived(("gram", model.group), lambda: np.eye(len(triangle)))
    letters = network.stored(neighbour)
    moved = contract(
        [(other.values, letters), (triangle, primed(bond) + bond)], letters.replace(bond, primed(bond))
    )
    model.cores[neighbour] = Core(moved, other.positions)


def too_wide_bond(network: Network, sizes: Sequence[int]) -> tuple[int, str, int] | None:
    """(core, bond, widest useful rank) of a bond that is wider than the product of the core's other sides."""
    known = network.ranks | dict(zip(network.output, sizes, strict=True))
    for core, term in enumerate(network.terms):
        for bond in network.bonds(core):
            most = max(1, math.prod(known[letter] for letter in without(term, bond)))
            if most < network.ranks[bond]:
                return core, bond, most
    return None


def trimmed(model: Factorization, sizes: list[int]) -> Factorization:
    """The same Tucker model or train, with no bond wider than the tensor can use."""
    while too_wide := too_wide_bond(model.network, sizes):
        core, bond, most = too_wide
        network = model.network
        ends = [number for number, term in enumerate(network.terms) if bond in term]
        push(model, core, bond, sum(ends) - core)
        for end in ends:
            values = model.cores[end].values.take(range(most), network.stored(end).index(bond))
            model.cores[end] = Core(values, model.cores[end].positions)
        model = replace(model, network=replace(network, ranks=network.ranks | {bond: most}))
    return model
