"""Starting from a model that the user gives. It is never changed. Every process makes every call."""

import logging
from dataclasses import replace

import numpy as np

from dtn.arrays import union
from dtn.errors import InputError
from dtn.fitting import structure
from dtn.fitting.objectives.base import Objective
from dtn.fitting.options import Options
from dtn.fitting.roles import Roles
from dtn.fitting.starts.named import StartInputs
from dtn.layouts import Source, Tensor
from dtn.networks import scales
from dtn.networks.alignment import aligned, is_unlabelled, matching_modes
from dtn.networks.core import Core, find
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.merging import merged
from dtn.networks.renaming import renamed

NEW_ROW = 0.01  # a new row's size, relative to the old ones


def in_data_order(options: Options, x: Tensor) -> Options:
    """An expression that came with `init` gets its output in the order of x's modes."""
    if options.is_fresh or options.model != (network := options.init.network).expression:
        return options
    output = "".join(network.output[mode] for mode in matching_modes(options.init, x))
    return replace(options, model=replace(network, output=output).expression)


def _require_fixed_sizes(init: Factorization, x: Tensor, options: Options) -> None:
    """Without labels, a fixed mode of another size can only be a mistake: no solve would give it its rows."""
    order = matching_modes(init, x)
    for mode in map(x.mode_number, options.fixed):
        ours, theirs = init.axes[order[mode]], x.axes[mode]
        if is_unlabelled(ours) and is_unlabelled(theirs) and ours.size != theirs.size:
            raise InputError(
                f"the fixed mode {theirs.name!r} has {theirs.size} slices, but {ours.size} in init"
            )


def given_model(x: Tensor, source: Source, options: Options) -> tuple[Factorization, bool]:
    """The model `options.init` on x's labels and in the form asked for, and whether it has offsets."""
    init, family = options.init, FAMILIES[options.kind]
    if init.objective.missing and not options.missing and x.group.process == 0:
        logging.getLogger("dtn").warning(
            "init was fitted with missing=True, but this fit takes absent entries as zero"
        )
    if init.objective.target and options.target is None:
        raise InputError(
            f"init holds the logits of a softmax; to go on from it, give loss='softmax' and "
            f"target={init.objective.target!r}"
        )
    model, wanted = aligned(init, x), structure.asked_network(options, len(x.shape))
    _require_fixed_sizes(init, x, options)
    fixed = {model.network.core_of(x.mode_number(mode)) for mode in options.fixed}
    form = FAMILIES[init.kind if len(model.cores) > len(wanted.terms) else "network"]
    given = renamed(form.working_form(model, min(set(range(len(x.shape))) - fixed, default=0)), wanted)
    has_offsets = init.kind == options.kind and init.objective.offsets
    if has_offsets and options.normalize is not None:
        raise InputError("normalize cannot be combined with an init that has offsets")
    if given is not None:
        plain = family.with_offsets(given.network, -has_offsets)
        if (
            options.rank is None
            or wanted in (given.network, plain)
            or plain == family.feasible(wanted, source.sizes)
        ):
            return replace(
                given, kind=options.kind, run=None
            ), has_offsets and options.missing and options.offsets is not False
    raise InputError("the model given as init has another structure or rank than the one asked for")


def continued_start(given: Factorization, objective: Objective, adds_rows: bool) -> Factorization:
    """The model as the loop holds it, within the constraints and, if asked, with rows for new labels."""
    source, roles, options = objective.source, objective.roles, objective.options
    model = at_working_scale(
        source.adopted(merged(given)), roles, balanced=options.missing or bool(options.ridge)
    )
    _make_nonnegative(model, roles)
    for core in roles.free:
        if adds_rows and model.network.modes(core):
            typical = options.missing or core in roles.ones
            model.cores[core] = with_new_rows(model, core, source, typical, options.seed)
    return model


def at_working_scale(model: Factorization, roles: Roles, balanced: bool) -> Factorization:
    """With CP's held columns at one again and, if `balanced`, at the scale that a ridge is meant for."""
    model = replace(model, cores=list(model.cores))
    bond = model.network.bonds(0)
    for core, held in roles.ones.items():
        levels, rows = scales.column_means(model, core), model.cores[core].matrix
        if model.group.any(not np.allclose(rows[:, held], levels[held], 1e-5, 0)) or not levels[held].all():
            raise InputError(
                "init lacks the constant columns of PITF or of offsets; "
                "if it has them, give the data's modes in its order"
            )
        if model.kind == "cp":
            levels = np.where(held, levels, 1)
            for other, offsets in roles.offsets.items():
                scales.rescale(
                    model, other, bond, 1 / levels if other == core else np.where(offsets, levels, 1)
                )
    if balanced and model.kind == "cp":
        scales.anchor(model, range(len(model.cores)), roles.anchors, roles.ones)
    return model


def with_new_rows(model: Factorization, core: int, source: Source, typical: bool, seed: int) -> Core:
    """A row for every occupied slice: a `typical` one, or a small one. Rows of zeros could stay so."""
    old, owned = model.cores[core], source.positions[model.network.modes(core)[0]]
    assert old.positions is not None
    if not model.group.any(not np.array_equal(old.positions, owned) or not old.matrix.any(axis=1).all()):
        return old
    positions = union(old.positions, owned)
    rows, count = np.array(old.at(positions).matrix), max(1, model.group.sum(len(old.values)))
    new = ~rows.any(axis=1) & find(owned, positions)[1]
    size = np.sqrt(model.group.sum(np.einsum("ir,ir->r", rows, rows)) / count)
    means, noise = scales.column_means(model, core), StartInputs(source, model, seed, False).noise
    rows[new] = means if typical else NEW_ROW * size * noise(core, 0.0, positions[new]).matrix
    return scales.with_matrix(Core(old.values, positions), rows)


def _make_nonnegative(model: Factorization, roles: Roles) -> None:
    """Sizes stand in for negative values where there may be none, so that no column is lost."""
    for core in roles.nonnegative:
        if model.group.any((model.cores[core].values < 0).any()):
            if core not in roles.free:
                raise InputError("a fixed mode of init has negative values, so it cannot be nonnegative")
            model.cores[core] = scales.with_matrix(model.cores[core], abs(model.cores[core].matrix))
