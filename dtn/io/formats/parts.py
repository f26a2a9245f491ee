"""What a reader finds for one process, and the tensor that every process's findings make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dtn.arrays import Array, real_array
from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis, plain_axes
from dtn.tensors.blocks import Window, block_of
from dtn.tensors.dense import DenseTensor
from dtn.tensors.entries import position_type
from dtn.tensors.sparse import SparseTensor


class Part(Protocol):
    def tensor(self, group: Group, repeats: str | None) -> SparseTensor | DenseTensor:
        """Every process makes this call."""


@dataclass
class Scattered:
    """Any share of a sparse tensor's entries, at valid positions."""

    columns: list[Array]
    values: Array
    axes: Sequence[Axis]

    def tensor(self, group: Group, repeats: str | None) -> SparseTensor:
        return SparseTensor.from_entries(self.columns, self.values, self.axes, group, repeats)


@dataclass
class Block:
    """One of the blocks that tile a dense tensor."""

    block: Any
    offset: Sequence[int]
    axes: Sequence[Axis]

    def tensor(self, group: Group, repeats: str | None) -> DenseTensor:
        return DenseTensor.from_block(self.block, self.offset, self.axes, group)


@dataclass
class FileArray:
    """An array that another library reads from a file, where it is indexed by integers and slices."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[Any, ...]], Any]  # given an integer or a slice for every mode

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        try:
            return np.asarray(self.read(key + (slice(None),) * (len(self.shape) - len(key))))
        except Exception as error:  # the libraries and their codecs share no narrower class
            raise InputError(f"{self.path} is damaged: {error}") from error

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[()], dtype)


def whole_numbers(values: Any, what: str) -> Array:
    array = real_array(values, what)
    if array.dtype.kind == "f" and not np.all((array == np.floor(array)) & (np.abs(array) < 2.0**63)):
        raise InputError(f"{what} must be whole numbers")
    return array if array.dtype.kind in "iu" else array.astype(np.int64)


def sizes_of(values: Any) -> list[int]:
    return whole_numbers(values, "the sizes").ravel().tolist()


def checked_entries(indices: Sequence[Any], values: Any, axes: Sequence[Axis], base: int = 0) -> Scattered:
    """Entries with one array of indices for each mode, which count from `base`."""
    values = real_array(values, "the values")
    columns: list[Array] = []
    if len(indices) != len(axes):
        raise InputError(f"there are indices for {len(indices)} modes, and sizes for {len(axes)}")
    for axis, given in zip(axes, indices, strict=True):
        column = whole_numbers(given, "the indices")
        if column.ndim != 1 or column.shape != values.shape:
            raise InputError(f"there are indices of shape {column.shape} for values of shape {values.shape}")
        for index in (int(column.min()), int(column.max())) if len(column) else ():
            if not base <= index < axis.size + base:
                span = f"{base} to {axis.size + base - 1}"
                raise InputError(f"the index {index} is outside the shape: {axis.name} runs from {span}")
        columns.append((column - base).astype(position_type(axis.size), copy=False))
    return Scattered(columns, values.astype(np.float64), axes)


def rows_at(starts: Any, count: int, entries: range) -> Array:
    """The row of each of these entries of a CSR matrix, which has `count` in all."""
    starts = whole_numbers(starts, "the pointers to its entries")
    if starts[0] != 0 or starts[-1] != count or (starts[1:] < starts[:-1]).any():
        raise InputError("it is damaged: its pointers do not match its entries")
    return np.searchsorted(starts, np.arange(entries.start, entries.stop), "right") - 1


def own_block(array: Any, group: Group, first: int = 0) -> Block:
    """This process's block of an array or an HDF5 data set, whose labels count from `first`."""
    real_array(np.zeros(0, array.dtype), "the values")
    axes, box = plain_axes(array.shape, first), block_of(array.shape, group)
    block = np.asarray(array[box]) if isinstance(array, np.ndarray) else Window(array, box)
    return Block(block, [span.start for span in box], axes)


def chosen(names: Sequence[str], name: str | None) -> str:
    """The array that `FILE:NAME` picks, or the only one that could be a tensor."""
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    if not names:
        raise InputError("it holds no array of two or more modes")
    raise InputError(
        f"{f'it has no array {name!r}; ' if name else ''}write FILE:NAME to choose from {listed}"
    )
