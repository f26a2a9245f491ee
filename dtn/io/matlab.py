"""MATLAB's .mat files, with plain arrays or the Tensor Toolbox's objects. Labels count from 1."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from dtn.errors import InputError
from dtn.io.parts import Part, checked_entries, chosen, own_block, sizes_of
from dtn.io.sinks import Sink
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import plain_axes


def fields(value: Any) -> dict[str, Any]:
    """Those of an object or a structure; none for anything else."""
    names = value.dtype.names if isinstance(value, np.ndarray) and value.size == 1 else None
    return {name: value[name].item() for name in names or ()}


def _could_be_tensor(value: Any) -> bool:
    if scipy.sparse.issparse(value):
        return True
    if parts := fields(value):
        return bool({"subs", "data", "u"} & set(parts))
    return value.dtype.kind in "biufc" and sum(size > 1 for size in value.shape) > 1


def variable(path: Path, name: str | None, group: Group) -> Any:
    """The named variable, or the only one that could be a tensor or a model. Every process loads it whole."""
    if scipy.io.matlab.matfile_version(str(path))[0] > 1:
        raise InputError(
            "it is in MATLAB's version 7.3 format; save it with -v7, or a dense array with h5write"
        )
    listed = {key: (shape, kind) for key, shape, kind in scipy.io.whosmat(path) if name in (None, key)}
    entries = sum(math.prod(shape) for shape, kind in listed.values() if kind not in ("sparse", "logical"))
    memory.require(group, max(8 * entries, path.stat().st_size), "loading it")
    variables = scipy.io.loadmat(path, variable_names=list(listed))
    if name in listed:
        return variables[name]
    if name is not None:
        chosen([key for key, _, _ in scipy.io.whosmat(path)], name)
    if any(kind == "opaque" for _, kind in listed.values()):
        raise InputError("it holds an object that only MATLAB can open; save struct(X) in its place")
    return variables[chosen([key for key in listed if _could_be_tensor(variables[key])], None)]


def dense_array(value: Any) -> Any:
    """The array of a Toolbox `tensor`, whose trailing sizes of 1 MATLAB drops; or a plain array."""
    parts = fields(value)
    return parts["data"].reshape(sizes_of(parts["size"]), order="F") if parts else value


def read(path: Path, name: str | None, group: Group) -> Part:
    value = variable(path, name, group)
    parts = fields(value)
    if "u" in parts:
        raise InputError("it holds a model, not a tensor")
    if scipy.sparse.issparse(value):
        if value.format == "csc":
            value.check_format(full_check=True)
        matrix = value.tocoo()
        axes, subs, values, base = plain_axes(matrix.shape, 1), np.stack(matrix.coords, 1), matrix.data, 0
    elif "subs" in parts:
        axes, subs, values, base = plain_axes(sizes_of(parts["size"]), 1), parts["subs"], parts["vals"], 1
        subs = subs if subs.size else np.zeros((0, len(axes)))
    else:
        part = own_block(dense_array(value), group, 1)
        part.block = part.block.copy("K") if group.size > 1 else part.block  # lets go of the rest
        return part
    if len(subs) != values.size:
        raise InputError(f"it has {len(subs)} coordinates and {values.size} values")
    mine = group.share(len(subs))
    return checked_entries(
        list(subs[mine.start : mine.stop].T), values.ravel()[mine.start : mine.stop], axes, base
    )


def toolbox_object(kind: str, **values: Any) -> Any:
    record = np.empty((1, 1), [(name, object) for name in values])
    for name, value in values.items():
        record[name][0, 0] = np.array([value], np.float64) if name == "size" else value
    return scipy.io.matlab.MatlabObject(record, kind)


def require_room(numbers: int, shape: tuple[int, ...], group: Group) -> None:
    """Refuse what a .mat file or a process cannot hold. Every process makes this call."""
    if 8 * numbers >= 2**31 or max(shape, default=0) > 2**53:
        raise InputError("a .mat variable holds at most 2 GB, and sizes up to 2^53; choose another format")
    with group.agreed():
        memory.require(group, 32 * numbers, "writing a .mat file")


def save(sink: Sink, name: str, value: Any) -> None:
    with sink.group.agreed():
        if sink.file:
            scipy.io.savemat(sink.file, {name: value}, do_compression=True)
