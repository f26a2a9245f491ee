"""The labels of one mode at which a model is largest, given labels in some of the others."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dtn.analysis.ranking import best_rows, require_count
from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.alignment import has_unknowns, matching_modes, on_group, translate
from dtn.networks.contraction import Operand, contract, product
from dtn.networks.factorization import Factorization
from dtn.tensors.lookup import key_positions


def _mean_slice(model: Factorization, core: int) -> Array:
    """A core, averaged over its first data mode."""
    values, modes = model.cores[core].values, model.network.modes(core)
    size = model.shape[modes[0]]
    if model.summaries and len(modes) == 1:  # stored with the model, which saves reading every row
        total = model.summaries[core][0].reshape(values.shape[1:]) * math.sqrt(size)
    else:
        total = model.group.sum(np.asarray(values.sum(axis=0, dtype=np.float64)))
    return total / (max(1, model.group.sum(len(values))) if has_unknowns(model) else size)


def _along(model: Factorization, fixed: dict[int, int], target: int) -> tuple[Array, Array]:
    """This process's share of the target's positions, and the model's mean value at each."""
    network, group = model.network, model.group
    operands: list[Operand] = []
    for number, core in enumerate(model.cores):
        modes, letters = network.modes(number), network.stored(number)
        if not modes:
            operands.append((core.values, letters))
        elif modes[0] in fixed:
            operands.append((core.rows(np.array([fixed[modes[0]]]), group)[0], letters[1:]))
        elif modes[0] != target:
            operands.append((_mean_slice(model, number), letters[1:]))
        for mode in (mode for mode in modes[1:] if mode != target):
            size = model.shape[mode]
            weights = np.eye(1, size, fixed[mode])[0] if mode in fixed else np.full(size, 1 / size)
            operands.append((weights, network.output[mode]))
    home = network.core_of(target)
    if network.modes(home)[0] != target:
        mine = np.array(group.share(model.shape[target]), np.int64)
        return mine, contract(operands, network.output[target])[mine]
    core = model.cores[home]
    assert core.positions is not None
    rest = contract(operands, network.stored(home)[1:]).reshape(-1, 1)
    return core.positions, product(core.values.reshape(-1, len(rest)), rest)[:, 0]


def _seen(model: Factorization, fixed: dict[int, int], target: int, tensor: Any) -> Array:
    """The target's positions at which the tensor has an entry with the fixed labels."""
    names = [name.casefold() for name in model.modes]
    if all(name.casefold() in names for name in tensor.modes):
        modes = [model.mode_number(name) for name in tensor.modes]
    else:
        modes = matching_modes(model, tensor)
    if target not in modes:
        raise InputError(f"the data that was seen has no mode {model.modes[target]!r}")
    if not hasattr(tensor, "known"):
        raise InputError("the data that was seen must be a sparse or a dense tensor")
    if not hasattr(tensor, "columns"):
        tensor = tensor.known() if has_unknowns(model) else tensor.entries_where(lambda slab: slab != 0)
    matches = ~np.isnan(tensor.values)
    for column, axis, mode in zip(tensor.columns, tensor.axes, modes, strict=True):
        if mode in fixed:
            matches &= column == translate(np.array([fixed[mode]]), model.axes[mode], axis, model.group)[0]
    place = modes.index(target)
    found = np.unique(tensor.columns[place][matches])
    return model.group.concatenate(translate(found, tensor.axes[place], model.axes[target], model.group))


def recommend(
    model: Factorization, query: Mapping[Any, Any], mode: str | int, top: int = 10, seen: Any = None
) -> list[tuple[dict[str, str], float]]:
    """({mode: label}, value), largest first. Every process makes this call."""
    require_count(top)
    model = model if seen is None else on_group(model, seen.group)
    target, fixed = model.mode_number(mode), key_positions(model, query)
    axis = model.axes[target]
    if target in fixed:
        raise InputError(
            f"the mode {axis.name!r} is the one to recommend from, so it cannot be given a label"
        )
    positions, values = _along(model, fixed, target)
    if seen is not None:
        unseen = ~np.isin(positions, _seen(model, fixed, target, seen))
        positions, values = positions[unseen], values[unseen]
    best = best_rows(values, positions, np.zeros((len(values), 0)), top, model.group)
    labels = axis.labels.texts(best.keys[:, 0])
    return [({axis.name: label}, value) for label, value in zip(labels, best.scores.tolist(), strict=True)]
