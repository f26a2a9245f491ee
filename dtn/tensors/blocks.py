"""Blocks of a dense tensor: which process has which, and those that stay on disk."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel import threads
from dtn.parallel.group import Group

Box = tuple[slice, ...]


def process_grid(sizes: Sequence[float], processes: int) -> list[int]:
    """Parts for each mode, whose product is `processes`: each prime factor cuts the longest piece."""
    parts, primes, prime = [1] * len(sizes), [], 2
    while processes > 1:
        if processes % prime:
            prime += 1
        else:
            primes.append(prime)
            processes //= prime
    for prime in reversed(primes):
        parts[max(range(len(sizes)), key=lambda mode: sizes[mode] / parts[mode])] *= prime
    return parts


def block_of(shape: Sequence[int], group: Group) -> Box:
    """This process's block of a dense tensor."""
    grid = process_grid(shape, group.size)
    cell = map(int, np.unravel_index(group.process, grid))
    return tuple(slice(n * k // p, n * (k + 1) // p) for n, k, p in zip(shape, cell, grid, strict=True))


def box_at(offset: Sequence[int] | Array, shape: Sequence[int] | Array) -> Box:
    return tuple(slice(at, at + size) for at, size in zip(offset, shape, strict=True))


def corner_of(box: Sequence[slice]) -> tuple[int, ...]:
    return tuple(int(span.start) for span in box)


def shape_of(box: Sequence[slice]) -> tuple[int, ...]:
    return tuple(int(span.stop - span.start) for span in box)


def memory_order(array: Array) -> list[int]:
    """The axes, from the one with the longest steps in memory to the one with the shortest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def is_fortran(block: Any) -> bool:
    strides = getattr(block, "strides", (0,))
    return strides[0] < strides[-1]


def sum_of_squares(array: Array) -> float:
    """In float64, whatever the array's type and layout."""
    array = array.transpose(memory_order(array))
    is_read_in_place = array.dtype == np.float64 and array.flags.c_contiguous

    def of_box(box: Box) -> float:
        flat = np.asarray(array[box], np.float64).ravel()
        with np.errstate(over="ignore", invalid="ignore"):
            return float(flat @ flat)

    return sum(threads.each(of_box, boxes(array.shape, 1 << (21 if is_read_in_place else 17))), 0.0)


def boxes(shape: Sequence[int], entries: int, fortran: bool = False) -> Iterator[Box]:
    """Boxes of at most so many entries that cover a shape, one after another in C or Fortran order."""
    if fortran:
        yield from (box[::-1] for box in boxes(shape[::-1], entries))
    elif all(shape):
        yield from product(
            *(threads.spans(n, entries // math.prod(shape[k + 1 :])) for k, n in enumerate(shape))
        )


def require_tiling(offset: Sequence[int], sizes: Sequence[int], shape: Sequence[int], group: Group) -> None:
    """Refuse blocks, each inside `shape`, that overlap or leave a gap. Every process makes this call."""
    starts, lengths = group.concatenate(np.array([[offset, sizes]], np.int64)).transpose(1, 0, 2)
    stops, me = starts + lengths, group.process
    shared = (np.maximum(starts, starts[me]) < np.minimum(stops, stops[me])).all(axis=1)
    shared[me] = False
    with group.agreed():
        if shared.any():
            raise InputError(f"the blocks of processes {me} and {shared.argmax()} overlap")
    if (covered := sum(map(math.prod, lengths.tolist()))) != math.prod(shape):
        raise InputError(
            f"the blocks hold {covered} of the {math.prod(shape)} entries of shape {tuple(shape)}"
        )


class Window:
    """A box of an array that is read, and passed through `function`, only where it is indexed."""

    def __init__(self, source: Any, box: Box, function: Callable[[Array], Array] | None = None) -> None:
        self.source, self.function = source, function
        self.ranges = [range(size)[span] for size, span in zip(source.shape, box, strict=True)]
        self.shape = tuple(map(len, self.ranges))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.dtype = np.dtype(source.dtype if function is None else np.float64)

    def __getitem__(self, key: Any) -> Array:
        """Integers and ascending slices."""
        key = () if key is Ellipsis else key if isinstance(key, tuple) else (key,)
        picked = [span[key[mode]] if mode < len(key) else span for mode, span in enumerate(self.ranges)]
        return self._read(
            tuple(slice(p.start, p.stop, p.step) if isinstance(p, range) else p for p in picked)
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[...], dtype)

    def _read(self, key: tuple[Any, ...]) -> Array:
        try:
            return self._finished(np.asarray(self.source[key]))
        except OSError as error:  # h5py finds a damaged chunk only now
            raise InputError(f"{self.source.file.filename} is damaged: {error}") from None

    def _finished(self, values: Array) -> Array:
        return values if self.function is None else self.function(values.astype(np.float64))

    def fibers(self, mode: int | None, indices: Array) -> Array:
        others = [span.start for n, span in enumerate(self.ranges) if n != mode]
        along = slice(0, 1) if mode is None else slice(self.ranges[mode].start, self.ranges[mode].stop)
        indices = indices + np.array(others, np.int64)
        if isinstance(self.source, np.ndarray | Window):
            return self._finished(read_fibers(self.source, mode, indices)[:, along])
        found = np.empty((len(indices), along.stop - along.start))
        for row in np.lexsort(indices.T[::-1]):  # neighbours share the chunks that HDF5 has cached
            key = indices[row].tolist()
            found[row] = self._read(tuple(key if mode is None else [*key[:mode], along, *key[mode:]]))
        return found


def _memory_map(block: Any) -> mmap.mmap | None:
    while isinstance(block, np.ndarray):
        block = block.base
    return block if isinstance(block, mmap.mmap) else None


def is_on_disk(block: Any) -> bool:
    if isinstance(block, Window):
        return is_on_disk(block.source)
    return not isinstance(block, np.ndarray) or _memory_map(block) is not None


def release_pages(block: Any) -> None:
    """Stop holding what has been read of a read-only memory map. The system's cache may keep it."""
    while isinstance(block, Window):
        block = block.source
    if (mapped := _memory_map(block)) is not None and memoryview(mapped).readonly:
        mapped.madvise(mmap.MADV_DONTNEED)


@contextmanager
def _without_read_ahead(block: Array) -> Iterator[None]:
    """The system would otherwise read many pages around each entry, and so most of the file."""
    if (mapped := _memory_map(block)) is not None:
        mapped.madvise(mmap.MADV_RANDOM)
    try:
        yield
    finally:
        if mapped is not None:
            mapped.madvise(mmap.MADV_NORMAL)


def read_fibers(block: Array | Window, mode: int | None, indices: Array) -> Array:
    """(count, length) fibers along `mode` at (count, other modes) indices; without a mode, entries."""
    if isinstance(block, Window):
        return block.fibers(mode, indices)
    with _without_read_ahead(block):
        along_last = block[..., None] if mode is None else np.moveaxis(block, mode, -1)
        return along_last[tuple(indices.T)].astype(np.float64, copy=False)
