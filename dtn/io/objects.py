"""The arrays and tensors of other libraries. None of those libraries is imported here."""

import sys
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of, require_same_processes
from dtn.tensors.axes import Axis
from dtn.tensors.dense import DenseTensor
from dtn.tensors.function import FunctionTensor
from dtn.tensors.labels import TextLabels
from dtn.tensors.sparse import SparseTensor

Tensor = SparseTensor | DenseTensor | FunctionTensor


def comes_from(x: Any, library: str, *classes: str) -> bool:
    """Whether `x` is of one of a library's classes. It cannot be unless the library is loaded."""
    return isinstance(x, tuple(getattr(sys.modules.get(library), name, ()) for name in classes))


def as_tensor(x: Any, comm: Any = None) -> Tensor:
    """A dtn tensor from an array that is whole, and the same, on every process.

    Every process makes this call. dtn's own tensors pass through.
    """
    if isinstance(x, Tensor):
        require_same_processes(comm, x.group, "the tensor")
        return x
    group = group_of(comm)
    if comes_from(x, "xarray", "DataArray"):
        return _from_xarray(x, group)
    if comes_from(x, "scipy.sparse", "sparray", "spmatrix"):
        x = x.tocoo()
        return SparseTensor(np.stack(x.coords, axis=1), x.data, x.shape, comm=group)
    if comes_from(x, "sparse", "SparseArray"):
        require_zero_fill(x.fill_value)
        x = x.asformat("coo")
        return SparseTensor(x.coords.T, x.data, x.shape, comm=group)
    if comes_from(x, "pyttb", "sptensor"):
        return SparseTensor(x.subs.reshape(-1, len(x.shape)), x.vals.ravel(), x.shape, comm=group)
    if comes_from(x, "pyttb", "tensor"):
        return DenseTensor(x.data, comm=group)
    if comes_from(x, "xarray", "Dataset"):
        raise InputError(f"an xarray Dataset is not a tensor; pass one of its variables: {list(x)}")
    is_table = hasattr(x, "columns")
    if is_table or not (isinstance(x, list | tuple) or hasattr(x, "__array__")):
        raise InputError(f"a {type(x).__name__} is not a tensor; dtn.read makes one from a file or a table")
    return DenseTensor(x, comm=group)


def require_zero_fill(fill_value: Any) -> None:
    if fill_value != 0:
        raise InputError(
            f"the sparse array's fill value is {fill_value}, not 0; make it dense, or, if absent entries "
            "are unknown, give it a fill value of 0 and fit with missing=True"
        )


def _from_xarray(x: Any, group: Group) -> Tensor:
    tensor = as_tensor(x.data, group)
    coordinates = [x[name].values if name in x.coords else None for name in x.dims]
    tensor.axes = tuple(named_axes(tensor.axes, list(map(str, x.dims)), coordinates, group))
    return tensor


def named_axes(
    axes: Sequence[Axis], names: Sequence[str], coordinates: Sequence[Array | None], group: Group
) -> list[Axis]:
    """The axes with these names, labelled by their coordinates, if any. Every process makes this call."""
    texts = [None if values is None else _label_texts(values) for values in coordinates]
    digest = zlib.crc32(repr((names, texts)).encode())
    if group.any(digest != group.broadcast(digest)):
        raise InputError("the array's names or labels differ between processes")
    named = []
    for axis, name, values, labels in zip(axes, names, coordinates, texts, strict=True):
        if values is None or labels is None:
            named.append(replace(axis, name=name))
            continue
        if len(set(labels)) < len(labels):
            raise InputError(f"the coordinate {name!r} repeats a label; drop it, or make its labels distinct")
        block = TextLabels.from_texts(labels[group.span(axis.size)], group)
        is_ordered = values.dtype.kind in "iufmM" or hasattr(values[0], "calendar")  # as cftime's dates have
        named.append(Axis(name, axis.size, block, ordered=is_ordered))
    return named


def _label_texts(values: Array) -> list[str]:
    if values.dtype.kind == "M":  # in the coarsest unit that loses nothing
        exact = (unit for unit in ("D", "m", "s") if (values.astype(f"M8[{unit}]") == values).all())
        return values.astype(f"M8[{next(exact, 'ns')}]").astype(str).tolist()
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
