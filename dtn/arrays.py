"""The array types of signatures, and the conversion of what users pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtn.errors import InputError

Array = NDArray[Any]

CACHE_LINE = 64


def padded_zeros(rows: int, width: int, dtype: Any) -> Array:
    """Zeros whose rows are padded and aligned so that none straddles more cache lines than it must."""
    size = np.dtype(dtype).itemsize
    unit = min(CACHE_LINE // size, 1 << (width - 1).bit_length())
    width = -(-width // unit) * unit
    room = np.zeros(rows * width + CACHE_LINE // size, dtype)
    skip = -room.ctypes.data % CACHE_LINE // size
    return room[skip : skip + rows * width].reshape(rows, width)


def padded_copy(matrix: Array, dtype: Any = None) -> Array:
    copy = padded_zeros(len(matrix), matrix.shape[1], dtype or matrix.dtype)
    copy[:, : matrix.shape[1]] = matrix
    return copy


def distinct_and_places(column: Array) -> tuple[Array, Array]:
    """`np.unique(column, return_inverse=True)` for integers, with no sort if they lie close together."""
    if not len(column) or int(column.max()) - (low := int(column.min())) > 2 * len(column):
        return np.unique(column, return_inverse=True)
    shifted = column - low
    present = np.bincount(shifted) > 0
    return (np.flatnonzero(present) + low).astype(column.dtype), (np.cumsum(present) - 1).take(shifted)


def without_repeats(ascending: Array) -> Array:
    return ascending[np.diff(ascending, prepend=~ascending[:1]) != 0]


def union(first: Array, second: Array) -> Array:
    """`np.union1d` of ascending arrays, by merging them; NumPy would hash them, which takes far longer."""
    return without_repeats(np.sort(np.concatenate([first, second]), kind="stable"))


def joined_ranges(starts: Array, lengths: Array) -> Array:
    """The numbers of these ranges, end to end."""
    return np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def real_array(values: Any, what: str) -> Array:
    """An array of real numbers, in its own type; complex values and text are refused."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        kind = "complex" if array.dtype.kind == "c" else f"of type {array.dtype}"
        raise InputError(f"{what} must be real numbers, not {kind}")
    return array


def position_array(coords: Any, shape: tuple[int, ...] | None, what: str = "coords") -> Array:
    """(count, modes) 0-based int64 positions, checked against `shape` if there is one."""
    array = real_array(coords, what)
    if array.size == 0 and shape is not None:
        return np.zeros((0, len(shape)), np.int64)
    if array.ndim != 2 or (shape is not None and array.shape[1] != len(shape)):
        wanted = "modes" if shape is None else len(shape)
        raise InputError(f"{what} must have shape (count, {wanted}), not {array.shape}")
    with np.errstate(invalid="ignore"):
        positions = array.astype(np.int64, copy=False)
    if array.dtype.kind == "f" and not np.array_equal(positions, array):
        raise InputError(f"{what} must be whole numbers")
    outside = (positions < 0) | (positions > (np.inf if shape is None else np.array(shape) - 1))
    if outside.any():
        entry = tuple(array[outside.any(axis=1).argmax()].tolist())
        where = "the range 0 to 2^63 - 1" if shape is None else f"the shape {shape}"
        raise InputError(f"position {entry} of {what} is outside {where}")
    return positions
