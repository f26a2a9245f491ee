"""Queries by label, in which a timestamp may stand for the interval that holds it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array, position_array
from dtn.errors import InputError, unknown
from dtn.networks.factorization import Factorization
from dtn.tensors.lookup import find_labels, require_labels

UNKNOWN = ("error", "empty")


def fit_options(model: Factorization) -> dict[str, Any]:
    """The options with which the model's data was read."""
    return dict(model.run.get("read") or {}) if model.run else {}


def _intervals(model: Factorization, mode: int, labels: Sequence[Any]) -> Sequence[Any]:
    """The labels, with each timestamp that is not itself one replaced. Every process makes this call."""
    axis = model.axes[mode]
    if axis.binning is None or not len(strangers := np.flatnonzero(find_labels(axis, labels) < 0)):
        return labels
    from dtn.io.options import usual_for
    from dtn.io.tables.intervals import bin_labels

    texts = [str(label) for label in labels]
    found = bin_labels([texts[row] for row in strangers], axis.binning, usual_for([axis], fit_options(model)))
    for row, label in zip(strangers, found, strict=True):
        texts[row] = label or texts[row]
    return texts


def binned(model: Factorization, key: Any) -> Any:
    """{mode: label}, with intervals for timestamps. Every process makes this call."""
    if not isinstance(key, Mapping):
        return key
    return {mode: _intervals(model, model.mode_number(mode), [label])[0] for mode, label in key.items()}


def _objects(labels: Any) -> Array:
    if isinstance(labels, np.ndarray | np.generic) and labels.dtype.kind == "M":
        labels = labels.astype("M8[us]")  # nanoseconds would turn into integers
    return np.asarray(labels, object)


def distinct_positions(model: Factorization, mode: int, given: Any) -> Array:
    """Where some labels of a mode are. Every process makes this call, with the same labels."""
    axis, labels = model.axes[mode], _objects(given if hasattr(given, "__array__") else list(given))
    if labels.ndim != 1 or not len(labels):
        raise InputError(f"give a label of the mode {axis.name!r}, or a flat list of one or more")
    share = _intervals(model, mode, labels[model.group.span(len(labels))].tolist())
    positions = model.group.concatenate(require_labels(axis, share, model.group))
    _, firsts, counts = np.unique(positions, return_index=True, return_counts=True)
    if counts.max() > 1:
        raise InputError(
            f"the label {str(labels[firsts[counts.argmax()]])!r} of {axis.name!r} is given twice"
        )
    return positions


def _columns(model: Factorization, given: Mapping[Any, Any]) -> list[Sequence[Any]]:
    """Each mode's labels, in the model's order. A lone label stands for all rows."""
    by_number = {model.mode_number(mode): _objects(labels) for mode, labels in given.items()}
    if sorted(by_number) != list(range(len(given))) or len(given) != len(model.axes):
        raise InputError(f"give labels for each of the modes {', '.join(model.modes)}, not for {list(given)}")
    shapes = {labels.shape for labels in by_number.values()} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InputError(
            f"each mode needs one label, or an equally long list, not the shapes {sorted(shapes)}"
        )
    return [np.broadcast_to(by_number[n], max(shapes, default=(1,))).tolist() for n in sorted(by_number)]


def values_at(model: Factorization, columns: Sequence[Sequence[Any]], strict: bool) -> Array:
    """The values at these labels; unless `strict`, NaN at unknown ones. Every process makes this call."""
    positions = [
        require_labels(axis, labels, model.group) if strict else find_labels(axis, labels)
        for axis, labels in zip(model.axes, columns, strict=True)
    ]
    coords = np.stack(positions, axis=1)
    known, values = (coords >= 0).all(axis=1), np.full(len(coords), np.nan)
    values[known] = model.predict(coords[known])
    return values


def predict(model: Factorization, coords: Any, strangers: str) -> Array:
    """As `Model.predict`."""
    if strangers not in UNKNOWN:
        raise unknown("treatment of unknown labels", strangers, UNKNOWN)
    if isinstance(coords, Mapping):
        with model.group.agreed():
            columns = _columns(model, coords)
        columns = [_intervals(model, mode, labels) for mode, labels in enumerate(columns)]
    elif hasattr(coords, "columns"):
        from dtn.io.tables.reading import read_labels

        with model.group.agreed():
            columns = list(read_labels(coords, model.axes, fit_options(model)))
    else:
        with model.group.agreed():
            coords = position_array(coords, model.shape)
        return model.predict(coords)
    return values_at(model, columns, strangers == "error")
