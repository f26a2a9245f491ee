"""A dense tensor, of which each process holds one block."""

import math
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dtn.arrays import Array, position_array, real_array
from dtn.errors import InputError
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of
from dtn.tensors import checks
from dtn.tensors.axes import Axis, HasAxes, plain_axes
from dtn.tensors.blocks import (
    Window,
    block_of,
    box_at,
    boxes,
    is_fortran,
    is_on_disk,
    read_fibers,
    require_tiling,
)
from dtn.tensors.blocks import process_grid as process_grid
from dtn.tensors.entries import position_type
from dtn.tensors.pages import fiber_bytes
from dtn.tensors.sparse import SparseTensor

SLAB_ENTRIES = 1 << 20


class DenseTensor(HasAxes):
    """The whole array, the same on every process; each keeps a block. Every process makes every call.

    Masked entries become NaN. A memory map or an h5py data set is read only where it is needed.

    `block` starts at `offset`, and may be empty. It keeps its stored type and may still be on disk
    (a memory map, or anything with `shape`, `dtype` and indexing by integers and slices).

    >>> dtn.DenseTensor(np.ones((4, 3, 2)))
    <DenseTensor (mode1: 4, mode2: 3, mode3: 2)>
    """

    block: Any
    offset: tuple[int, ...]
    on_disk = False  # the same on every process
    read_seconds = 0.0
    read_options: dict[str, Any] = {}

    def __init__(self, array: Any, *, comm: Any = None) -> None:
        group = group_of(comm)
        with group.agreed():
            array = _real_block(array, "the tensor")
            axes = plain_axes(array.shape)
            digest = _digest(array) if group.size > 1 else None
        if group.any(digest != group.broadcast(digest)):
            raise InputError(
                "the array differs between processes; pass the same whole array on each, "
                "or each one's block to DenseTensor.from_parts"
            )
        self.__dict__.update(self.from_whole(array, axes, group).__dict__)

    @classmethod
    def from_parts(
        cls, block: Any, offset: Sequence[int], shape: Sequence[int], *, comm: Any = None
    ) -> "DenseTensor":
        """Each process passes one block; together they must tile the tensor.

        >>> my_block, my_corner = np.ones((4, 3)), (0, 0)
        >>> dtn.DenseTensor.from_parts(my_block, my_corner, shape=(4, 3)).sum()
        12.0
        """
        group = group_of(comm)
        with group.agreed():
            axes, block = plain_axes(shape), _real_block(block, "the block")
            shape, sizes = tuple(axis.size for axis in axes), block.shape
            if not len(sizes) == len(offset) == len(shape):
                raise InputError(f"a block of shape {sizes} at {tuple(offset)} must have {len(shape)} modes")
            offset = tuple(position_array([offset], None, "the offset")[0].tolist())
            if any(at + size > limit for at, size, limit in zip(offset, sizes, shape, strict=True)):
                raise InputError(f"a block of shape {sizes} at {offset} is outside the shape {shape}")
        first = group.broadcast(shape)
        with group.agreed():
            if shape != first:
                raise InputError(f"the shape differs between processes: {first} and {shape}")
        require_tiling(offset, sizes, shape, group)
        return cls.from_block(block, offset, axes, group)

    @classmethod
    def from_whole(cls, array: Any, axes: Sequence[Axis], group: Group) -> "DenseTensor":
        """Keep this process's block of an array or a data set that is known to be the same everywhere."""
        box = block_of(array.shape, group)
        block = np.asarray(array[box]) if isinstance(array, np.ndarray) else Window(array, box)
        return cls.from_block(block, [span.start for span in box], axes, group)

    @classmethod
    def from_block(
        cls, block: Any, offset: Sequence[int], axes: Sequence[Axis], group: Group
    ) -> "DenseTensor":
        x = cls.__new__(cls)
        x.block, x.offset, x.axes, x.group = block, tuple(offset), tuple(axes), group
        x.on_disk = group.any(is_on_disk(block))
        return x

    def __repr__(self) -> str:
        return f"<DenseTensor ({', '.join(f'{axis.name}: {axis.size}' for axis in self.axes)})>"

    @property
    def nnz(self) -> int:
        """The number of stored entries, which is all of them.

        >>> dtn.DenseTensor(np.eye(3)).nnz
        9
        """
        return math.prod(self.shape)

    def stored_type(self) -> np.dtype:
        """A type that holds the values of every process's block, in this machine's byte order."""
        codes = np.array(list(np.typecodes["All"]))
        held = self.group.max((codes == self.block.dtype.char).astype(np.int64))
        return np.result_type(*codes[held > 0].tolist())

    def slabs(
        self, entries: int = SLAB_ENTRIES, dtype: Any = np.float64, in_order: bool = False
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """The block in boxes of at most so many entries, each with its offset in the tensor. Not collective.

        The boxes follow the block's layout in memory or, with `in_order`, lexicographic order.
        """
        for box in boxes(self.block.shape, entries, fortran=is_fortran(self.block) and not in_order):
            offset = tuple(at + span.start for at, span in zip(self.offset, box, strict=True))
            yield offset, np.asarray(self.block[box], dtype)

    def streamed(self, order: Any) -> Iterator[Array]:
        """The whole tensor in "C" or "F" order, in flat pieces that are empty except on process 0."""
        dtype = self.stored_type()
        for box in boxes(self.shape, SLAB_ENTRIES, fortran=order == "F"):
            corner, sizes = [span.start for span in box], [span.stop - span.start for span in box]
            piece = np.empty(0 if self.group.process else sizes, dtype)
            low = np.maximum(corner, self.offset)
            shared = np.minimum(np.add(corner, sizes), np.add(self.offset, self.block.shape)) - low
            wanted = [box_at(low - self.offset, shared)] if (shared > 0).all() else []
            parts = ((box_at(low - corner, shared), self.block[mine]) for mine in wanted)
            self.group.funnel(parts, lambda part: piece.__setitem__(*part))  # noqa: B023
            yield piece.ravel(order)

    def fibers(self, mode: int | None, indices: Array) -> Array:
        """(count, block length): the block's fibers along `mode`, reading nothing else. Not collective.

        `indices` is (count, other modes), relative to the block. Without a mode, (count, 1) entries.
        """
        values = read_fibers(self.block, mode, indices)
        self.tally[:] += values.size, round(len(values) * fiber_bytes(self.block, mode))
        return values

    @cached_property
    def tally(self) -> Array:
        """The entries that `fibers` has read on this process, and the bytes of the pages that they lie in."""
        return np.zeros(2, np.int64)

    def mapped(self, function: Callable[[Array], Array]) -> "DenseTensor":
        """The tensor of an entry-by-entry function of this one. A file stays unread."""
        block = Window(self.block, (slice(None),) * len(self.axes), function)
        with self.group.agreed():
            kept = block if self.on_disk else block[...]
        return self.from_block(kept, self.offset, self.axes, self.group)

    def known(self) -> SparseTensor:
        """The entries that are not NaN, zeros included.

        >>> dtn.DenseTensor([[1, np.nan], [0, 2]]).known().nnz
        3
        """
        return self.entries_where(lambda slab: ~np.isnan(slab))

    def entries_where(self, wanted: Callable[[Array], Array]) -> SparseTensor:
        """The entries at which `wanted(values)` is true."""
        with self.group.agreed():
            count = sum(int(np.count_nonzero(wanted(slab))) for _, slab in self.slabs())
            memory.require(self.group, count * (8 + 4 * len(self.axes)), f"a list of {count} entries")
            columns: list[Array] = [np.empty(count, position_type(size)) for size in self.shape]
            values, filled = np.empty(count), 0
            for offset, slab in self.slabs(in_order=True):
                found = np.nonzero(wanted(slab))
                span = slice(filled, filled := filled + len(found[0]))
                values[span] = slab[found]
                for column, positions, at in zip(columns, found, offset, strict=True):
                    column[span] = positions + at
        return SparseTensor.from_sorted(columns, values, self.axes, self.group)

    def require_finite(self) -> None:
        """Refuse NaN and infinity, naming the first such entry. This reads every value."""
        bad = []
        with self.group.agreed():
            for offset, slab in self.slabs(dtype=None) if self.block.dtype.kind == "f" else ():
                if not (finite := np.isfinite(slab)).all():
                    at = np.unravel_index(finite.argmin(), slab.shape)
                    bad.append((np.add(at, offset).tolist(), float(slab[at])))
        if found := [entry for part in self.group.allgather(sorted(bad)[:1]) for entry in part]:
            raise self.not_finite(*min(found))

    not_finite = checks.not_finite

    def sum(self) -> float:
        """The sum of the entries.

        >>> dtn.DenseTensor(np.eye(3)).sum()
        3.0
        """
        with self.group.agreed(), np.errstate(over="ignore", invalid="ignore"):
            mine = float(sum(slab.sum() for _, slab in self.slabs()))
        return self.group.sum(mine)

    def norm(self) -> float:
        """The Frobenius norm.

        >>> dtn.DenseTensor(np.eye(4)).norm()
        2.0
        """
        with self.group.agreed():
            mine = math.hypot(*(checks.length(slab.ravel("K")) for _, slab in self.slabs()))
        # Scaling by the largest keeps the squares from overflowing.
        scale = self.group.max(0.0 if math.isnan(mine) or math.isinf(mine) else mine) or 1.0
        return scale * math.sqrt(self.group.sum((mine / scale) ** 2))

    def to_dense(self) -> Array:
        """The whole array in float64, on every process; refused if it cannot fit in memory.

        >>> dtn.DenseTensor([[1, 2]]).to_dense()
        array([[1., 2.]])
        """
        with self.group.agreed():
            memory.require(self.group, 16 * self.nnz, f"a dense array of shape {self.shape}")
            dense = np.zeros(self.shape)
            for offset, slab in self.slabs():
                dense[box_at(offset, slab.shape)] = slab
        return self.group.sum(dense)


def _real_block(array: Any, what: str) -> Any:
    if "h5py" in sys.modules and isinstance(array, sys.modules["h5py"].Dataset):
        real_array(np.zeros(0, array.dtype), what)
        return Window(array, (slice(None),) * array.ndim)
    values = real_array(array, what)
    return np.where(array.mask, np.nan, values) if np.any(getattr(array, "_mask", False)) else values


def _digest(array: Any) -> tuple[Any, ...]:
    """Equal for equal arrays, whatever their type and layout. Of a file, it reads only a few entries."""
    checksum = 0
    if is_on_disk(array):
        spots = np.random.default_rng(0).integers(array.shape, size=(64, len(array.shape)))
        return array.shape, zlib.crc32(read_fibers(array, None, spots).tobytes())
    for box in boxes(array.shape, SLAB_ENTRIES):
        checksum = zlib.crc32(np.ascontiguousarray(array[box], np.float64).data, checksum)
    return array.shape, checksum
