"""MATLAB's .mat files, with plain arrays or the Tensor Toolbox's objects. Labels count from 1."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dtn.errors import InputError
from dtn.io.formats import mat5
from dtn.io.formats.mat5 import Sparse, Unreadable
from dtn.io.formats.parts import FileArray, Part, checked_entries, chosen, own_block, rows_at, sizes_of
from dtn.io.sinks import Sink
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import plain_axes
from dtn.tensors.blocks import is_on_disk

# The fields that tell each kind of structure or object that holds a tensor or a model.
_FIELDS = (
    {"u", "lambda"},
    {"u", "core"},
    {"subs", "vals", "size"},
    {"data", "size"},
    {"data", "axisscale"},  # the PLS Toolbox's dataset
)


def _could_be_tensor(value: Any) -> bool:
    if isinstance(value, dict):
        return any(fields <= set(value) for fields in _FIELDS)
    if isinstance(value, np.ndarray | FileArray):
        return sum(size > 1 for size in value.shape) > 1
    return isinstance(value, Sparse | Unreadable)


def _variables(path: Path, group: Group) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file:
        if file.read(10) != b"MATLAB 7.3":
            return mat5.variables(path, group)
    from dtn.io.formats import mat73

    return mat73.variables(path)


def variable(path: Path, name: str | None, group: Group) -> Any:
    """The named variable, or the only one that could be a tensor or a model."""
    names, found = [], None
    for key, value in _variables(path, group):
        if _could_be_tensor(value) or (key == name and isinstance(value, np.ndarray | FileArray)):
            names.append(key)
            found = value if name in (None, key) else found
    name = chosen(names, name)
    if isinstance(found, dict):
        found = {field: found[field] for field in set().union(*_FIELDS) & set(found)}
    for value in found.values() if isinstance(found, dict) else [found]:
        if isinstance(value, Unreadable):
            raise InputError(f"{name} is {value.reason}")
    return found


def is_model(value: Any) -> bool:
    return isinstance(value, dict) and "u" in value and ("lambda" in value or "core" in value)


def dense_array(value: Any) -> Any:
    """The array of a Toolbox `tensor`, whose trailing sizes of 1 MATLAB drops; or a plain array."""
    if not isinstance(value, dict):
        return value
    data = value["data"]
    sizes = tuple(sizes_of(value["size"])) if "size" in value else data.shape
    return data if data.shape == sizes else np.reshape(np.asarray(data), sizes, order="F")


def read(path: Path, name: str | None, group: Group) -> Part:
    value = variable(path, name, group)
    if is_model(value):
        raise InputError("it holds a model, not a tensor")
    if isinstance(value, Sparse):
        span = group.span(nnz := int(value.starts[-1]))
        columns = rows_at(value.starts, min(nnz, len(value.rows)), group.share(nnz))
        return checked_entries([value.rows[span], columns], value.values[span], plain_axes(value.shape, 1))
    if isinstance(value, dict) and "subs" in value:
        axes, subs, values = plain_axes(sizes_of(value["size"]), 1), value["subs"], value["vals"]
        if values.shape[0] == 1:  # a row
            values = np.asarray(values).T
        if (nnz := math.prod(values.shape)) != subs.shape[0]:
            raise InputError(f"it has {subs.shape[0]} coordinates and {nnz} values")
        span = group.span(nnz)
        indices = subs[span].T if nnz else np.zeros((len(axes), 0))
        return checked_entries(list(indices), values[span].ravel(), axes, 1)
    part = own_block(dense_array(value), group, 1)
    if group.size > 1 and not is_on_disk(part.block):
        part.block = part.block.copy("K")  # lets go of the other processes' blocks
    return part


def toolbox_object(kind: str, **values: Any) -> Any:
    from scipy.io.matlab import MatlabObject

    record = np.empty((1, 1), [(name, object) for name in values])
    for name, value in values.items():
        record[name][0, 0] = np.array([value], np.float64) if name == "size" else value
    return MatlabObject(record, kind)


def require_room(numbers: int, shape: tuple[int, ...], group: Group) -> None:
    """Refuse what a .mat file or a process cannot hold. Every process makes this call."""
    if 8 * numbers >= 2**31 or max(shape, default=0) > 2**53:
        raise InputError("a .mat variable holds at most 2 GB, and sizes up to 2^53; choose another format")
    with group.agreed():
        memory.require(group, 32 * numbers, "writing a .mat file")


def save(sink: Sink, name: str, value: Any) -> None:
    from scipy.io import savemat

    with sink.group.agreed():
        if sink.file:
            savemat(sink.file, {name: value}, do_compression=True)
