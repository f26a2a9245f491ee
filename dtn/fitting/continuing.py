"""Starting from a model that the user gives. It is never changed. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.errors import InputError
from dtn.fitting.constrained import scales
from dtn.fitting.constrained.constraints import Constraints
from dtn.fitting.settings import Settings
from dtn.fitting.starts import Beginning
from dtn.layouts import Source
from dtn.networks.alignment import matching_modes
from dtn.networks.core import Core, find
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.tensors.axes import HasAxes

NEW_ROW = 0.01  # a new row's size, relative to the old ones


def mismatch() -> InputError:
    return InputError("the model given as init has another structure or rank than the one asked for")


def in_data_order(settings: Settings, x: HasAxes) -> Settings:
    """An expression that came with `init` gets its output in the order of x's modes."""
    if settings.is_fresh or settings.model != (network := settings.init.network).expression:
        return settings
    output = "".join(network.output[mode] for mode in matching_modes(settings.init, x))
    return settings.changed(model=replace(network, output=output).expression)


def without_weights(model: Factorization, into: int) -> Factorization:
    """CP's weights go into one core; their signs too."""
    network, cores = model.network, [core.astype(np.float64) for core in model.cores]
    weights = cores.pop().values
    cores[into] = replace(cores[into], values=cores[into].values * weights)
    return replace(model, network=replace(network, terms=network.terms[:-1]), cores=cores)


def on_structure(given: Factorization, wanted: Network) -> Factorization:
    """The same tensor with the letters and the order of `wanted`, and ranks of its own.

    Cores are paired by their data modes, and bonds by the cores that they join. One of rank 1 needs no pair.
    """
    ours, theirs = (
        sorted(range(len(network.terms)), key=network.modes) for network in (wanted, given.network)
    )
    if [*map(wanted.modes, ours)] != [*map(given.network.modes, theirs)]:
        raise mismatch()
    unpaired = sorted(given.network.ranks, key=lambda bond: given.network.ranks[bond] == 1)
    names = dict(zip(given.network.output, wanted.output, strict=True))
    for bond in wanted.ranks:
        joined = [bond in wanted.terms[core] for core in ours]
        alike = [other for other in unpaired if joined == [other in given.network.terms[c] for c in theirs]]
        if alike:
            twin = min(alike, key=lambda other: given.network.ranks[other] != wanted.ranks[bond])
            names[twin] = bond
            unpaired.remove(twin)
    if any(given.network.ranks[bond] > 1 for bond in unpaired):
        raise mismatch()
    ranks = dict.fromkeys(wanted.ranks, 1) | {
        names[b]: r for b, r in given.network.ranks.items() if b in names
    }
    network, cores = replace(wanted, ranks=ranks), list(given.cores)
    for number, source in zip(ours, theirs, strict=True):
        core, stored = given.cores[source].astype(np.float64), network.stored(number)
        letters = [names.get(letter, "?") for letter in given.network.stored(source)]
        values = core.values.transpose(np.argsort([stored.find(letter) for letter in letters]))
        sizes = core.values.shape[: len(network.modes(number))] + network.bond_shape(network.bonds(number))
        cores[number] = replace(core, values=values.reshape(sizes))
    return replace(given, network=network, cores=cores)


def at_working_scale(model: Factorization, constraints: Constraints, balanced: bool) -> Factorization:
    """With CP's held columns at one again and, if `balanced`, at the scale that a ridge is meant for."""
    model = replace(model, cores=list(model.cores))
    bond = model.network.bonds(0)
    for core, held in constraints.ones.items():
        levels, rows = scales.column_means(model, core), model.cores[core].matrix
        if model.group.any(not np.allclose(rows[:, held], levels[held], 1e-5, 0)) or not levels[held].all():
            raise InputError(
                "init lacks the constant columns of PITF or of offsets; "
                "if it has them, give the data's modes in its order"
            )
        if model.kind == "cp":
            levels = np.where(held, levels, 1)
            for other, offsets in constraints.offsets.items():
                scales.rescale(
                    model, other, bond, 1 / levels if other == core else np.where(offsets, levels, 1)
                )
    if balanced and model.kind == "cp":
        scales.anchor(model, range(len(model.cores)), constraints.anchors, constraints.ones)
    return model


def with_new_rows(model: Factorization, core: int, source: Source, typical: bool, seed: int) -> Core:
    """A row for every occupied slice: a `typical` one, or a small one. Rows of zeros could stay so."""
    old, owned = model.cores[core], source.positions[model.network.modes(core)[0]]
    assert old.positions is not None
    if not model.group.any(not np.array_equal(old.positions, owned) or not old.matrix.any(axis=1).all()):
        return old
    positions = np.union1d(old.positions, owned)
    rows, count = np.array(old.at(positions).matrix), max(1, model.group.sum(len(old.values)))
    new = ~rows.any(axis=1) & find(owned, positions)[1]
    size = np.sqrt(model.group.sum(np.einsum("ir,ir->r", rows, rows)) / count)
    means, noise = scales.column_means(model, core), Beginning(source, model, seed, False).noise
    rows[new] = means if typical else NEW_ROW * size * noise(core, 0.0, positions[new]).matrix
    return scales.with_matrix(Core(old.values, positions), rows)


def make_feasible(model: Factorization, constraints: Constraints) -> None:
    """Sizes stand in for negative values where there may be none, so that no column is lost."""
    for core in constraints.nonnegative:
        if model.group.any((model.cores[core].values < 0).any()):
            if core not in constraints.free:
                raise InputError("a fixed mode of init has negative values, so it cannot be nonnegative")
            model.cores[core] = scales.with_matrix(model.cores[core], abs(model.cores[core].matrix))
