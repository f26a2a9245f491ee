"""Large arrays in a mapped file, whose blocks are checked against their checksums as they are first read."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from zlib_ng.zlib_ng import crc32

from dtn.arrays import Array, joined_ranges
from dtn.errors import InputError

_BLOCKS_AT_ONCE = 1 << 14
# Attributes that reveal no value.
_LAYOUT = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"}


class Blocks:
    """An array's bytes: one block of `size` for each checksum in `table`, and then the rest as a last block.

    Format version 1 has no table, so there the last block is the whole array.
    """

    def __init__(self, data: Array, size: int, table: Array, last_checksum: int, fault: str) -> None:
        self._data = data.data
        self._size, self._table, self._last_checksum, self._fault = size, table, last_checksum, fault
        self._passed = np.zeros(len(table) + 1, bool)
        self._asked = 0  # runs of bytes, so far
        self.all_passed = False

    def __len__(self) -> int:
        return len(self._passed)

    def _check(self, numbers: Array) -> None:
        """`numbers` ascend."""
        whole, data, size = numbers[numbers < len(self._table)], self._data, self._size
        found = [crc32(data[at : at + size]) for at in (whole * size).tolist()]
        rest = data[size * len(self._table) :]
        rest_fails = len(whole) < len(numbers) and crc32(rest) != self._last_checksum
        if rest_fails or found != self._table[whole].tolist():
            raise InputError(self._fault)
        self._passed[numbers] = True
        self.all_passed = bool(self._passed[self._passed.argmin()])

    def check_range(self, numbers: range) -> None:
        for first in () if self.all_passed else numbers[::_BLOCKS_AT_ONCE]:
            last = min(first + _BLOCKS_AT_ONCE, numbers.stop)
            self._check(first + np.flatnonzero(~self._passed[first:last]))

    def check_bytes(self, starts: Array, stops: Array) -> None:
        """Check the blocks that hold any of the bytes `starts[k]:stops[k]`."""
        if self.all_passed or not len(starts):
            return
        self._asked += len(starts)
        if self._asked > max(len(self), _BLOCKS_AT_ONCE):  # by now, checking all costs less than asking
            return self.check_range(range(len(self)))
        first = np.minimum(starts // self._size, len(self._table))
        last = np.minimum((stops - 1) // self._size, len(self._table))
        numbers = joined_ranges(first, np.maximum(last - first + 1, 0))
        if len(numbers := np.sort(numbers[~self._passed[numbers]])):
            self._check(numbers[np.diff(numbers, prepend=-1) > 0])


class CheckedArray(NDArrayOperatorsMixin):
    """Stands in for a read-only array, and hands out no byte that has not passed its checksum.

    Indexing, `take` and `searchsorted` check only the rows that they read, and give plain arrays. Any other
    use, such as `np.asarray`, checks the whole array once. A kernel needs `np.asarray` of it.
    """

    def __init__(self, unchecked: Array, blocks: Blocks) -> None:
        self._unchecked, self._blocks = unchecked, blocks

    def __len__(self) -> int:
        return len(self._unchecked)

    def spans(self, starts: Array, stops: Array) -> Array:
        """The whole array, of which only the rows `starts[k]:stops[k]` are checked and may be used."""
        row = self.nbytes // len(self)
        self._blocks.check_bytes(starts * row, stops * row)
        return self._unchecked

    def _with_box(self, key: tuple[int | slice, ...]) -> Array:
        """The whole array, after checking each run of it that integers and slices pick."""
        picked = [range(size)[index] for size, index in zip(self.shape, key, strict=False)]
        *outer, inner = (part if isinstance(part, range) else range(part, part + 1) for part in picked)
        if inner:
            low, high = sorted((inner[0], inner[-1]))
            strides, starts = self._unchecked.strides, np.zeros(1, np.int64)
            for part, stride in zip(outer, strides, strict=False):
                starts = np.add.outer(starts, np.arange(part.start, part.stop, part.step) * stride).ravel()
            stride = strides[len(outer)]
            self._blocks.check_bytes(starts + low * stride, starts + (high + 1) * stride)
        return self._unchecked

    def _with_rows(self, index: Any) -> Array:
        """The whole array, after checking the rows that an array of indices picks."""
        if self._blocks.all_passed or (index := np.asarray(index)).dtype.kind not in "iu":
            return np.asarray(self)
        index = index.ravel().astype(np.int64) % len(self)
        return self.spans(index, index + 1)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, np.ndarray) and key.dtype.kind == "i":
            return self.take(key, axis=0)  # which is quicker than indexing
        if self._blocks.all_passed:
            return self._unchecked[key]
        parts = key if isinstance(key, tuple) and key else (key,)
        is_box = all(type(part) in (int, slice) for part in parts)
        return (self._with_box(parts) if is_box else self._with_rows(parts[0]))[key]

    def take(self, indices: Any, axis: int | None = None, out: Any = None, mode: Any = "raise") -> Any:
        if axis != 0 and self.ndim > 1:
            return np.asarray(self).take(indices, axis, out, mode)
        rows = np.clip(indices, 0, len(self) - 1) if mode == "clip" else indices
        return self._with_rows(rows).take(indices, axis, out, mode)

    def searchsorted(self, values: Any, side: Any = "left", sorter: None = None) -> Any:
        places = self._unchecked.searchsorted(values, side)
        # A binary search ends between two entries that it compared. If both are sound, so is its answer.
        flat = np.ravel(places)
        self.spans(np.maximum(flat - 1, 0), np.minimum(flat + 1, len(self)))
        return places

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        self._blocks.check_range(range(len(self._blocks)))
        return np.array(self._unchecked, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        plain = (np.asarray(item) if isinstance(item, CheckedArray) else item for item in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._unchecked if name in _LAYOUT else np.asarray(self), name)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()
