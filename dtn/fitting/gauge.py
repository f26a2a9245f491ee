"""Keeping Tucker factors and a train's cores orthonormal, without changing the tensor that they make.

Then each design matrix is orthonormal too: solves lose no digits, and leverage needs no pseudoinverse.
Every process makes every call.
"""

import math
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import contract, primed, without
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel.group import Group
from dtn.parallel.launch import local


def tall_qr(group: Group, rows: Array) -> tuple[Array, Array]:
    """Q and a square R of every process's stacked rows. Missing columns of Q are zero."""
    basis, triangle = np.linalg.qr(rows)
    if group.size > 1:
        counts = group.counts(len(triangle))
        mixing, triangle = np.linalg.qr(group.concatenate(triangle, counts))
        basis = basis @ mixing[counts[: group.process].sum() :][: counts[group.process]]
    signs, missing = np.where(triangle.diagonal() < 0, -1.0, 1.0), rows.shape[1] - len(triangle)
    basis, triangle = basis * signs, triangle * signs[:, None]
    return (
        (np.pad(basis, ((0, 0), (0, missing))), np.pad(triangle, ((0, missing), (0, 0))))
        if missing
        else (basis, triangle)
    )


def push(model: Factorization, core: int, bond: str, neighbour: int) -> None:
    """Make a core orthonormal over a bond, and move the rest of it into the neighbour."""
    network, old, other = model.network, model.cores[core], model.cores[neighbour]
    axis = network.stored(core).index(bond)
    values = np.moveaxis(old.values, axis, -1)
    group = local() if old.positions is None else model.group
    basis, triangle = tall_qr(group, values.reshape(-1, network.ranks[bond]))
    model.cores[core] = Core(np.moveaxis(basis.reshape(values.shape), -1, axis), old.positions)
    letters = network.stored(neighbour)
    moved = contract(
        [(other.values, letters), (triangle, primed(bond) + bond)], letters.replace(bond, primed(bond))
    )
    model.cores[neighbour] = Core(moved, other.positions)


def trimmed(model: Factorization, sizes: list[int]) -> Factorization:
    """The same Tucker model or train, with no bond wider than the other sides of one of its cores."""
    network = model.network
    known = network.ranks | dict(zip(network.output, sizes, strict=True))
    for core, term in enumerate(network.terms):
        for bond in network.bonds(core):
            if (most := math.prod(known[letter] for letter in without(term, bond))) < network.ranks[bond]:
                ends = [number for number, other in enumerate(network.terms) if bond in other]
                push(model, core, bond, sum(ends) - core)
                for end in ends:
                    values = model.cores[end].values.take(range(most), network.stored(end).index(bond))
                    model.cores[end] = Core(values, model.cores[end].positions)
                return trimmed(
                    replace(model, network=replace(network, ranks=network.ranks | {bond: most})), sizes
                )
    if model.kind == "tucker":
        before_sweep(model)
    return model


def before_sweep(model: Factorization) -> None:
    if model.kind == "tucker":
        for core in range(1, len(model.cores)):
            rank = model.network.width(core)
            if np.abs(model.cores[core].gram(model.group, rank) - np.eye(rank)).max() > 1e-13:
                push(model, core, model.network.bonds(core), 0)
    elif model.kind == "tt":
        for core in range(len(model.cores) - 1, 0, -1):
            push(model, core, model.network.bonds(core)[0], core - 1)


def after_solve(model: Factorization, core: int) -> None:
    if model.kind == "tucker" and core > 0:
        push(model, core, model.network.bonds(core), 0)
    elif model.kind == "tt" and core < len(model.cores) - 1:
        push(model, core, model.network.bonds(core)[1], core + 1)
