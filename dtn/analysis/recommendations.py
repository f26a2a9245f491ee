"""The labels of one mode at which a model is largest, given labels in some of the others."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtn.analysis.candidates import Candidates, as_sparse, modes_of
from dtn.analysis.ranking import best_rows
from dtn.arrays import Array
from dtn.errors import InputError, require_count
from dtn.networks.alignment import on_group, translate
from dtn.networks.factorization import Factorization
from dtn.tensors.lookup import key_positions


def _seen_with(model: Factorization, fixed: dict[int, int], tensor: Any) -> dict[int, Array]:
    """This process's entries that have the fixed labels: the model's position, or -1, in each other mode."""
    modes, tensor = modes_of(model, tensor), as_sparse(model, tensor, "the data that was seen")
    columns = list(zip(modes, tensor.columns, tensor.axes, strict=True))
    matches = ~np.isnan(tensor.values)
    for mode, column, axis in columns:
        if mode in fixed:
            matches &= column == translate(np.array([fixed[mode]]), model.axes[mode], axis, model.group)[0]
    return {
        mode: translate(column[matches], axis, model.axes[mode], model.group)
        for mode, column, axis in columns
        if mode not in fixed
    }


def recommend(
    model: Factorization, query: Mapping[Any, Any], mode: str | int, top: int = 10, seen: Any = None
) -> list[tuple[dict[str, str], float]]:
    """({mode: label}, value), largest first. Every process makes this call."""
    require_count(top)
    model = model if seen is None else on_group(model, seen.group)
    group, target, fixed = model.group, model.mode_number(mode), key_positions(model, query)
    axis = model.axes[target]
    if target in fixed:
        raise InputError(
            f"the mode {axis.name!r} is the one to recommend from, so it cannot be given a label"
        )
    candidates, keys = Candidates(model, target), {mode: np.array([at]) for mode, at in fixed.items()}
    vector, offered = candidates.vectors(keys, 1), np.ones(len(candidates.positions), bool)
    if seen is not None:
        entries = _seen_with(model, fixed, seen)
        if target not in entries:
            raise InputError(f"the data that was seen has no mode {axis.name!r}")
        offered = ~np.isin(candidates.positions, group.concatenate(np.unique(entries[target])))
        if habits := {mode: entries[mode] for mode in candidates.habits(keys, modes_of(model, seen))}:
            queries = np.zeros(len(entries[target]), np.int64)
            total, count = map(group.sum, candidates.summed_vectors(keys, 1, queries, habits))
            vector = total / count if count[0] else vector
    values = candidates.values(vector)[0, offered]
    best = best_rows(values, candidates.positions[offered], np.zeros((len(values), 0)), top, group)
    labels = axis.labels.texts(best.keys[:, 0])
    return [({axis.name: label}, value) for label, value in zip(labels, best.scores.tolist(), strict=True)]
