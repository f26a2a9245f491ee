"""A model's components, cut down to what a person can look at. Every process makes every call.

A component of CP or PITF is one of its terms. Other networks have none that are unique, so their
component k is, in each mode separately, the k-th left singular vector of the model's unfolding.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtn.analysis.ranking import best_rows
from dtn.arrays import Array
from dtn.errors import require_count
from dtn.networks.alignment import is_unlabelled
from dtn.networks.contraction import product
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.matching import column_norms
from dtn.networks.network import pitf_columns
from dtn.networks.offsets import offset_modes
from dtn.networks.slices import environment
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis

_LINE_POINTS = 1000
_TICKS = 4
_LABEL_DIGITS = 5
_DECIMAL = re.compile(r"[-+]?(?P<whole>\d*)\.(?P<fraction>\d+)([eE][-+]?\d+)?")


class Line(NamedTuple):
    positions: Array
    values: Array
    ticks: dict[int, str]


class Loading(NamedTuple):
    """A component's vector in one mode: its largest entries and, if the mode is ordered, its course."""

    mode: str
    labels: list[str]
    values: list[float]
    line: Line | None
    singular_value: float | None = None


class Component(NamedTuple):
    """Its vectors have length 1, but an offset's is in the data's units, less its mean."""

    number: int
    weight: float | None
    loadings: list[Loading]
    is_offset: bool = False

    @property
    def name(self) -> str:
        return f"Offsets of {self.loadings[0].mode}" if self.is_offset else f"Component {self.number}"


def _shown_labels(axis: Axis, positions: Array) -> list[str]:
    """Long decimals, as a grid of wavelengths or times has them, are rounded as far as they stay distinct."""
    texts = axis.labels.texts(positions)
    for digits in range(_LABEL_DIGITS, 17) if axis.ordered else ():
        rounded = [_rounded(text, digits) for text in texts]
        if len(set(rounded)) == len(set(texts)):
            return rounded
    return texts


def _rounded(text: str, digits: int) -> str:
    """A whole number may be an identifier, so it keeps every digit."""
    if not (decimal := _DECIMAL.fullmatch(text)):
        return text
    whole, fraction = decimal["whole"].lstrip("0"), decimal["fraction"]
    if len((whole + fraction).lstrip("0")) <= digits:
        return text
    return f"{float(text):.{max(digits, len(whole))}g}"


def _line(axis: Axis, positions: Array, values: Array, group: Group) -> Line:
    """A long mode is cut into stretches, each shown by its most extreme value, so that spikes survive."""
    step = -(-axis.size // _LINE_POINTS)
    extremes = np.zeros((2, -(-axis.size // step)))
    np.maximum.at(extremes[0], positions // step, values)
    np.maximum.at(extremes[1], positions // step, -values)
    up, down = group.max(extremes)
    ticks = sorted({(axis.size - 1) * k // (_TICKS - 1) for k in range(_TICKS)})
    labels = dict(zip(ticks, _shown_labels(axis, np.array(ticks)), strict=True))
    return Line(step * np.arange(len(up)), np.where(up >= down, up, -down), labels)


def _loading(axis: Axis, positions: Array, values: Array, top: int, group: Group) -> Loading:
    best = best_rows(abs(values), positions, values[:, None], top, group)
    shown = best.scores > 0
    line = (
        _line(axis, positions, values, group)
        if (axis.ordered or is_unlabelled(axis)) and axis.size > 1
        else None
    )
    return Loading(axis.name, _shown_labels(axis, best.keys[shown, 0]), best.details[shown, 0].tolist(), line)


def _terms(model: Factorization, terms: Sequence[int], top: int) -> list[Component]:
    order, group, owners = len(model.axes), model.group, offset_modes(model)
    norms, weights = column_norms(model), model.cores[-1].values
    varies = np.ones(norms.shape, bool)
    if model.kind == "pitf":  # a term is constant in the modes outside its pair
        for pair, columns in pitf_columns(order, len(weights) // math.comb(order, 2)).items():
            varies[:, columns] = np.isin(np.arange(order), pair)[:, None]

    def column(mode: int, term: int) -> Array:
        return np.asarray(model.cores[mode].values[:, term], np.float64)

    def mean(mode: int, term: int) -> float:
        values = column(mode, term)
        return group.sum(float(values.sum())) / max(1, group.sum(len(values)))

    def loading(mode: int, values: Array) -> Loading:
        return _loading(model.axes[mode], np.asarray(model.cores[mode].positions), values, top, group)

    def offset(term: int, owner: int) -> Component:
        """How the modes' offsets share the overall mean is arbitrary, so each loses its own."""
        scale = weights[term] * math.prod(mean(mode, term) for mode in range(order) if mode != owner)
        values = scale * (column(owner, term) - mean(owner, term))
        return Component(term, None, [loading(owner, values)], is_offset=True)

    def component(term: int) -> Component:
        modes = np.flatnonzero(varies[:, term]).tolist()
        loadings = [loading(mode, column(mode, term) / (norms[mode, term] or 1)) for mode in modes]
        return Component(term, float(weights[term] * norms[:, term].prod()), loadings)

    return [offset(term, owners[term]) if term in owners else component(term) for term in terms]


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


def _singular_vectors(model: Factorization, mode: int) -> tuple[Array, Array, Array, Array]:
    """Positions, rows, a matrix V and falling singular values, whose vectors are `rows @ V`."""
    (positions, rows, turn), group = _unfolding(model, mode), model.group
    squares, vectors = np.linalg.eigh(turn.T @ group.sum(product(rows.T, rows)) @ turn)
    count = group.min(int((squares > 1e-12 * squares.max(initial=0)).sum()))
    sizes = np.sqrt(squares[::-1][:count])
    return positions, rows, turn @ vectors[:, ::-1][:, :count] / sizes, sizes


def singular_values(model: Factorization, mode: int) -> Array:
    """Those of the model's unfolding along a mode that are not zero, largest first."""
    return _singular_vectors(model, mode)[-1]


def _directions(model: Factorization, mode: int, places: slice, top: int) -> dict[int, Loading]:
    (positions, rows, mixing, sizes), group = _singular_vectors(model, mode), model.group
    loadings = {}
    for k in range(len(sizes))[places]:
        values = rows @ mixing[:, k]
        upright = group.max(values.max(initial=0)) >= -group.min(values.min(initial=0))
        loading = _loading(model.axes[mode], positions, values if upright else -values, top, group)
        loadings[k] = loading._replace(singular_value=float(sizes[k]))
    return loadings


def has_terms(model: Factorization) -> bool:
    """Whether the model's components are terms that add up to it."""
    return FAMILIES[model.kind].has_components


def components(model: Factorization, places: slice, top: int) -> list[Component]:
    """The components at these places, with the `top` labels of each mode. Offsets have places too."""
    require_count(top)
    if has_terms(model):
        return _terms(model, range(len(model.cores[-1].values))[places], top)
    modes = [_directions(model, mode, places, top) for mode in range(len(model.axes))]
    return [Component(k, None, [found[k] for found in modes if k in found]) for k in max(modes, key=len)]


def offsets(model: Factorization, top: int) -> list[Component]:
    """The terms of CP or PITF that are offsets, in the order of their modes."""
    modes = offset_modes(model)
    return _terms(model, sorted(modes, key=modes.__getitem__), top) if modes else []
