"""Multiples and sums of models, which are exact. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.arrays import union
from dtn.errors import InputError
from dtn.networks.alignment import aligned, matching_modes, on_group, translate
from dtn.networks.core import Core
from dtn.networks.design import connected_parts
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.networks.renaming import renamed
from dtn.tensors.blocks import box_at
from dtn.tensors.labels import NumberedLabels


def multiple(model: Factorization, factor: float) -> Factorization:
    """The factor goes into the weights or the Tucker core, if there is one, and else into the first core."""
    cores = list(model.cores)
    number = next((number for number, core in enumerate(cores) if core.positions is None), 0)
    cores[number] = replace(cores[number], values=np.asarray(cores[number].values) * factor)
    return Factorization(model.kind, model.network, cores, model.axes, model.group)


def on_same_axes(a: Factorization, b: Factorization) -> tuple[Factorization, Factorization]:
    """Both models with `a`'s order of modes and labels. They must have the same ones."""
    a = on_group(a, b.group) if b.group.size > a.group.size else a
    b, group = on_group(b, a.group), a.group
    for ours, mode in zip(a.axes, matching_modes(b, a), strict=True):
        theirs = b.axes[mode]
        if ours.size != theirs.size:
            sizes = f"{ours.size} in one model and {theirs.size} in the other"
            raise InputError(f"the mode {ours.name!r} has the size {sizes}")
        if isinstance(ours.labels, NumberedLabels) and isinstance(theirs.labels, NumberedLabels):
            continue
        if group.any((translate(np.array(group.share(ours.size)), ours, theirs, group) < 0).any()):
            raise InputError(f"the models have different labels in the mode {ours.name!r}; select the same")
    return a, aligned(b, a)


def _side_by_side(a: Factorization, b: Factorization, network: Network, number: int) -> Core:
    """`a`'s core at the start of each bond, and `b`'s at the end."""
    ours, theirs = (model.cores[number].moved(a.group, None) for model in (a, b))
    positions, bonds = None, network.bonds(number)
    shape = ours.values.shape[: len(network.modes(number))] + network.bond_shape(bonds)
    if ours.positions is not None and theirs.positions is not None:
        positions = union(ours.positions, theirs.positions)
        ours, theirs, shape = ours.at(positions), theirs.at(positions), (len(positions), *shape[1:])
    values = np.zeros(shape, np.result_type(ours.values.dtype, theirs.values.dtype))
    values[box_at([0] * len(shape), ours.values.shape)] = ours.values
    values[box_at(np.subtract(shape, theirs.values.shape), theirs.values.shape)] = theirs.values
    return Core(values, positions)


def added(a: Factorization, b: Factorization) -> Factorization:
    """The ranks add up. The sum of PITF models is CP, and that of a train and a ring is a ring."""
    a, given = on_same_axes(a, b)
    if (twin := renamed(given, a.network)) is None:
        raise InputError(
            f"cannot add models of different structures, {a.network.expression} and {b.network.expression}; "
            "fit one to the other's with dtn.fit"
        )
    ranks = {bond: rank + twin.network.ranks[bond] for bond, rank in a.network.ranks.items()}
    kind, closing = "cp" if a.kind == "pitf" else a.kind, a.network.terms[0][0]
    if kind == "tt" and ranks[closing] == 2:
        ranks[closing] = 1
    elif kind == "tt":
        kind = "tr"
    network, numbers = replace(a.network, ranks=ranks), list(range(len(a.cores)))
    if len(connected_parts(network, numbers)) > 1:
        raise InputError(f"cannot add models whose cores are not all joined by bonds: {network.expression}")
    cores = [_side_by_side(a, twin, network, number) for number in numbers]
    return Factorization(kind, network, cores, a.axes, a.group)
