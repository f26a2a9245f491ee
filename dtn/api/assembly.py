"""Checking the arrays, names and labels of a model that was made elsewhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.arrays import Array, real_array
from dtn.errors import InputError, unknown
from dtn.networks.contraction import arranged
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.parallel.launch import local
from dtn.tensors.axes import MAX_MODEL_ORDER, Axis, plain_axes
from dtn.tensors.labels import TextLabels

Names = Sequence[str] | None
GivenLabels = Mapping[str, Sequence[Any]] | Sequence[Sequence[Any] | None] | None


def checked(values: Any, what: str, dimensions: int) -> Array:
    """Finite float64 numbers, with so many axes, none of them empty."""
    array = real_array(values, what).astype(np.float64, copy=False)
    if array.ndim != dimensions or not array.size:
        raise InputError(
            f"{what} must have {dimensions} axes, none of them empty, not the shape {array.shape}"
        )
    if not (finite := np.isfinite(array)).all():
        entry = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise InputError(f"{what} holds {array[entry]} at {entry}")
    return array


def _labelled(axis: Axis, labels: Sequence[Any] | None) -> Axis:
    if labels is None:
        return axis
    texts = [str(label) for label in labels]
    if len(texts) != axis.size:
        raise InputError(f"the mode {axis.name!r} has size {axis.size}, but {len(texts)} labels")
    if len(set(texts)) < len(texts):
        raise InputError(f"the mode {axis.name!r} repeats the label {Counter(texts).most_common(1)[0][0]!r}")
    return replace(axis, labels=TextLabels.from_texts(texts))


def _axes(shape: Sequence[int], modes: Names, labels: GivenLabels) -> tuple[Axis, ...]:
    axes = plain_axes(shape, most=MAX_MODEL_ORDER)
    names = [axis.name for axis in axes]
    if modes is None and isinstance(labels, Mapping) and not set(labels) <= set(names):
        modes = list(labels)
    if modes is not None:
        names = [str(name) for name in modes]
        if not len(names) == len(set(names)) == len(axes):
            raise InputError(f"the model has {len(axes)} modes, which need distinct names, not {names}")
    if isinstance(labels, Mapping):
        if strangers := [name for name in labels if name not in names]:
            raise unknown("mode", strangers[0], names)
        labels = [labels.get(name) for name in names]
    labels = [None] * len(axes) if labels is None else labels
    if len(labels) != len(axes):
        raise InputError(f"the model has {len(axes)} modes, but labels for {len(labels)}")
    return tuple(_labelled(replace(axis, name=names[n]), labels[n]) for n, axis in enumerate(axes))


def _core(network: Network, number: int, array: Array) -> Core:
    values = arranged((array, network.terms[number]), network.stored(number))
    if not network.modes(number):
        return Core(values.copy())
    occupied = np.flatnonzero(values.any(axis=tuple(range(1, values.ndim))))
    return Core(np.ascontiguousarray(values[occupied]), occupied)


def assemble(
    kind: str, terms: Sequence[str], output: str, arrays: Mapping[str, Any], modes: Names, labels: GivenLabels
) -> Factorization:
    """A local model from one array for each term, keyed by what an error should call it. They are copied."""
    sizes: dict[str, tuple[int, str]] = {}
    cores = [checked(arrays[what], what, len(term)) for what, term in zip(arrays, terms, strict=True)]
    for what, term, core in zip(arrays, terms, cores, strict=True):
        for axis, (letter, size) in enumerate(zip(term, core.shape, strict=True)):
            place = f"axis {axis} of {what}"
            wanted, other = sizes.setdefault(letter, (size, place))
            if size != wanted:
                raise InputError(f"{place} has size {size}, but it joins {other}, of size {wanted}")
    ranks = {letter: sizes[letter][0] for letter in sorted(sizes) if letter not in output}
    network, axes = Network(tuple(terms), output, ranks), _axes([sizes[n][0] for n in output], modes, labels)
    return Factorization(kind, network, [_core(network, *pair) for pair in enumerate(cores)], axes, local())
