"""A model's components, cut down to what a person can look at. Every process makes every call.

A component of CP or PITF is one of its terms. Other networks have none that are unique, so their
component k is, in each mode separately, the k-th left singular vector of the model's unfolding.
"""

import math
from typing import NamedTuple

import numpy as np

from dtn.analysis.ranking import best_rows, require_count
from dtn.arrays import Array
from dtn.networks.alignment import is_unlabelled
from dtn.networks.contraction import product
from dtn.networks.factorization import Factorization
from dtn.networks.matching import column_norms
from dtn.networks.network import pitf_columns
from dtn.networks.slices import environment
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis

_LINE_POINTS = 1000
_TICKS = 4


class Line(NamedTuple):
    positions: Array
    values: Array
    ticks: dict[int, str]


class Loading(NamedTuple):
    """A component's unit vector in one mode: its largest entries and, if the mode is ordered, its course."""

    mode: str
    labels: list[str]
    values: list[float]
    line: Line | None
    singular_value: float | None = None


class Component(NamedTuple):
    number: int
    weight: float | None
    loadings: list[Loading]


def _line(axis: Axis, positions: Array, values: Array, group: Group) -> Line:
    """A long mode is cut into stretches, each shown by its most extreme value, so that spikes survive."""
    step = -(-axis.size // _LINE_POINTS)
    extremes = np.zeros((2, -(-axis.size // step)))
    np.maximum.at(extremes[0], positions // step, values)
    np.maximum.at(extremes[1], positions // step, -values)
    up, down = group.max(extremes)
    ticks = sorted({(axis.size - 1) * k // (_TICKS - 1) for k in range(_TICKS)})
    labels = dict(zip(ticks, axis.labels.texts(np.array(ticks)), strict=True))
    return Line(step * np.arange(len(up)), np.where(up >= down, up, -down), labels)


def _loading(axis: Axis, positions: Array, values: Array, top: int, group: Group) -> Loading:
    best = best_rows(abs(values), positions, values[:, None], top, group)
    shown = best.scores > 0
    line = (
        _line(axis, positions, values, group)
        if (axis.ordered or is_unlabelled(axis)) and axis.size > 1
        else None
    )
    return Loading(axis.name, axis.labels.texts(best.keys[shown, 0]), best.details[shown, 0].tolist(), line)


def _terms(model: Factorization, places: slice, top: int) -> list[Component]:
    order, norms, weights = len(model.axes), column_norms(model), model.cores[-1].values
    shown = np.ones(norms.shape, bool)
    if model.kind == "pitf":  # a term is constant in the modes outside its pair
        for pair, columns in pitf_columns(order, len(weights) // math.comb(order, 2)).items():
            shown[:, columns] = np.isin(np.arange(order), pair)[:, None]
    weights = weights * norms.prod(axis=0)

    def loading(mode: int, column: int) -> Loading:
        core = model.cores[mode]
        assert core.positions is not None
        values = core.values[:, column].astype(np.float64) / (norms[mode, column] or 1)
        return _loading(model.axes[mode], core.positions, values, top, model.group)

    return [
        Component(k, float(weights[k]), [loading(mode, k) for mode in range(order) if shown[mode, k]])
        for k in range(len(weights))[places]
    ]


def _unfolding(model: Factorization, mode: int) -> tuple[Array, Array, Array]:
    """Positions, rows and a matrix T: `rows @ T` has the left singular vectors of the mode's unfolding."""
    number, group = model.network.core_of(mode), model.group
    core, modes = model.cores[number], model.network.modes(number)
    assert core.positions is not None
    squares, vectors = np.linalg.eigh(environment(model, number))
    root = vectors * np.sqrt(np.maximum(squares, 0))
    if len(modes) == 1:
        return core.positions, core.values.reshape(-1, len(root)), root
    needed = 4 * group.sum(core.values.nbytes)
    with group.agreed():
        memory.require(group, needed, f"core {number} on one process")
    core, axis = core.gather(group), modes.index(mode)
    assert core.positions is not None
    positions = np.arange(model.shape[mode]) if axis else core.positions
    rows = np.moveaxis(core.values.reshape(*core.values.shape[: len(modes)], len(root)) @ root, axis, 0)
    left, sizes, _ = np.linalg.svd(rows.reshape(len(rows), math.prod(rows.shape[1:])), full_matrices=False)
    mine = group.share(len(positions))
    return positions[mine], left[mine], np.diag(sizes)


def _directions(model: Factorization, mode: int, places: slice, top: int) -> dict[int, Loading]:
    (positions, rows, turn), group = _unfolding(model, mode), model.group
    squares, vectors = np.linalg.eigh(turn.T @ group.sum(product(rows.T, rows)) @ turn)
    count = int((squares > 1e-12 * squares.max(initial=0)).sum())
    loadings = {}
    for k in range(group.min(count))[places]:
        size = math.sqrt(squares[-1 - k])
        values = rows @ (turn @ vectors[:, -1 - k]) / size
        upright = group.max(values.max(initial=0)) >= -group.min(values.min(initial=0))
        loading = _loading(model.axes[mode], positions, values if upright else -values, top, group)
        loadings[k] = loading._replace(singular_value=size)
    return loadings


def components(model: Factorization, places: slice, top: int) -> list[Component]:
    """The components at these places, with the `top` labels of each mode."""
    require_count(top)
    if model.kind in ("cp", "pitf"):
        return _terms(model, places, top)
    modes = [_directions(model, mode, places, top) for mode in range(len(model.axes))]
    return [Component(k, None, [found[k] for found in modes if k in found]) for k in max(modes, key=len)]
