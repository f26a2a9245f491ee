"""Rows for the new labels of one mode, with the rest held fixed. Every process makes every call."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dtn.arrays import Array, union
from dtn.errors import InputError
from dtn.fitting import loop
from dtn.fitting.meter import Meter
from dtn.fitting.options import DECLARED, Options
from dtn.fitting.parts import State, parts_for
from dtn.fitting.roles import roles_for
from dtn.fitting.stage import Penalty
from dtn.fitting.starts import given
from dtn.layouts.numbering import distinct
from dtn.networks import scales
from dtn.networks.alignment import is_unlabelled, matching_modes, translate
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.merging import merged, mode_groups
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis
from dtn.tensors.dense import DenseTensor
from dtn.tensors.labels import NumberedLabels, TextLabels
from dtn.tensors.sparse import SparseTensor
from dtn.tensors.texts import Texts

# For nonnegative rows, which one solve does not settle.
MOST_SWEEPS = 500
TOLERANCE = 1e-10


def _appended(axis: Axis, texts: list[str], group: Group) -> Axis:
    """Every process passes all the new labels."""
    old = axis.labels
    if not isinstance(old, TextLabels):
        old = TextLabels.from_texts(old.texts(np.array(group.share(axis.size))), group)
    new = Texts.of(texts if old.group.process == old.group.size - 1 else [])
    labels = TextLabels(Texts.joined([old.block, new]), old.group)
    joined = [*old.texts(np.array([axis.size - 1])), *texts]
    numbers = all(text.lstrip("-").replace(".", "", 1).isdecimal() for text in joined)
    ordered = axis.ordered and joined == sorted(joined, key=float if numbers else str)
    return replace(axis, size=axis.size + len(texts), labels=labels, ordered=ordered)


def _extended(ours: Axis, theirs: Axis, positions: Array, group: Group, is_array: bool) -> tuple[Axis, Array]:
    """The model's axis with the data's new labels, and where these positions of the data are on it."""
    if isinstance(ours.labels, NumberedLabels) and isinstance(theirs.labels, NumberedLabels):
        # Data without labels hold only new slices, unless their coordinates go on from the model's last.
        goes_on = not is_array and not group.any((positions < ours.size).any())
        first = ours.size if is_unlabelled(theirs) and not goes_on else 0
        size = max(ours.size, first + theirs.size)
        return replace(ours, size=size, labels=replace(ours.labels, size=size)), first + positions
    if is_unlabelled(theirs):
        raise InputError(f"the mode {ours.name!r} has labels, so its new slices need labels too")
    places = ours.labels.positions(theirs.labels.packed(positions))
    new = np.unique(group.concatenate(positions[places < 0]))
    axis = _appended(ours, theirs.labels.texts(new), group) if len(new) else ours
    return axis, np.where(places < 0, ours.size + np.searchsorted(new, positions), places)


def _new_entries(model: Factorization, x: SparseTensor, mode: int, is_array: bool) -> SparseTensor:
    """The entries of the labels that have no row yet, on the model's own axes."""
    group, axes, columns = x.group, list(model.axes), []
    for ours, theirs in enumerate(np.argsort(matching_modes(model, x))):
        used = distinct(x.columns[theirs])
        if ours == mode:
            axes[mode], places = _extended(axes[mode], x.axes[theirs], used, group, is_array)
            places[_has_row(model, mode, places)] = -1
        else:
            places = translate(used, x.axes[theirs], axes[ours], group)
            if not group.any((places >= 0).any()):
                raise InputError(f"the model knows none of the data's labels in the mode {axes[ours].name!r}")
        columns.append(places[np.searchsorted(used, x.columns[theirs])])
    kept = np.all([column >= 0 for column in columns], axis=0)
    if lost := group.sum(int(np.count_nonzero(~kept & (columns[mode] >= 0)))):
        group.say(f"left out {lost:,} entries at labels that are new in other modes")
    return SparseTensor.from_entries([column[kept] for column in columns], x.values[kept], axes, group)


def _has_row(model: Factorization, mode: int, positions: Array) -> Array:
    rows = model.cores[model.network.core_of(mode)].rows(positions, model.group)
    return np.asarray(rows.any(axis=tuple(range(1, rows.ndim))))


def _options(model: Factorization) -> Options:
    """The objective of the model's own fit."""
    name = model.network.expression if model.kind == "network" else model.kind
    own = {option: value for option, value in asdict(model.objective).items() if option in DECLARED}
    return Options(model=name, method="als", init=model, max_sweeps=MOST_SWEEPS, tol=TOLERANCE, **own)


def _solved(model: Factorization, x: SparseTensor, core: int, options: Options) -> Core:
    """The rows of x's slices, at the scale of the model's own."""
    family, fitted = FAMILIES[model.kind], model.objective
    source = options.objective.source_of(x, mode_groups(model.network), seed=None)
    stored = family.working_form(model, weighted_core=int(not core))
    roles = roles_for(options, family, stored.network, x, fitted.offsets, only=[core])
    roles = replace(
        roles, anchors=[stored.network.core_of(model.mode_number(name)) for name in fitted.anchors]
    )
    stored = merged(stored)
    working = given.at_working_scale(stored, roles, balanced=True)
    back = _column_scales(stored, working, core) if family.has_components else 1.0
    roles = replace(roles, centres={core: scales.column_means(working, core)})
    parts = parts_for(source, options, family, roles, options.seed, Meter(x.group))
    parts = replace(
        parts, objective=parts.objective.for_new_rows(replace(working, cores=list(working.cores)))
    )
    working.cores[core] = given.with_new_rows(working, core, source, typical=True, seed=0)
    working.cores[core] = source.conformed(working, core)
    penalty = Penalty(fitted.ridge, fitted.offset_ridge, fitted.anchor_ridge)
    state = State(working, parts.objective.settled_schedule(penalty))
    is_iterative = core in roles.nonnegative or parts.objective.moves_all_cores
    loop.run(parts, state, options if is_iterative else replace(options, max_sweeps=1))
    return replace(state.model.cores[core], values=state.model.cores[core].values * back)


def _column_scales(stored: Factorization, working: Factorization, core: int) -> Array:
    """What turns each column of the working core into the stored one. An offset's may be negative."""
    rows = working.cores[core].matrix
    inner, squares = (stored.group.sum(np.vecdot(m.cores[core].matrix.T, rows.T)) for m in (stored, working))
    return np.where(squares > 0, inner, 1) / np.where(squares > 0, squares, 1)


def project(model: Factorization, x: Any, mode: int) -> Factorization:
    """The model with a row for each label of x that it has none for. Its other rows stay as they are."""
    core, group, options = model.network.core_of(mode), x.group, _options(model)
    if len(model.network.modes(core)) > 1:
        raise InputError(
            f"the mode {model.modes[mode]!r} shares its core with another, so it cannot grow alone"
        )
    if not isinstance(x, SparseTensor | DenseTensor):
        raise InputError("project needs stored entries, not a FunctionTensor")
    entries: Any = options.objective.entries(x)
    entries = entries.entries_where(lambda slab: slab != 0) if isinstance(entries, DenseTensor) else entries
    entries.require_finite()
    entries = _new_entries(model, entries, mode, isinstance(x, DenseTensor))
    model = replace(model, axes=entries.axes, cores=list(model.cores))
    if not entries.nnz:
        group.say(f"the data has no entries for new labels of {model.modes[mode]!r}")
        return model
    new, old = _solved(model, entries, core, options), model.cores[core].moved(group, None)
    assert new.positions is not None and old.positions is not None
    positions = union(old.positions, new.positions)
    values = old.local_rows(positions)
    values[np.searchsorted(positions, new.positions)] = new.values
    model.cores[core] = Core(values, positions)
    return model
