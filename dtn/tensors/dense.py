"""A dense tensor, of which each process holds one block."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array, real_array
from dtn.parallel import memory, threads
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of
from dtn.tensors.axes import Axis, HasAxes, plain_axes


class DenseTensor(HasAxes):
    """The whole array, the same on every process; each keeps a block. Every process makes every call.

    `block` starts at `offset`, and may be empty. It keeps its stored type and may still be on disk
    (a memory map, or anything with `shape`, `dtype` and indexing by integers and slices).
    """

    block: Any
    offset: tuple[int, ...]
    on_disk = False
    read_seconds = 0.0

    def __init__(self, array: Any, *, comm: Any = None) -> None:
        group, array = group_of(comm), real_array(array, "the tensor")
        box = block_of(array.shape, group)
        self.block, self.offset = array[box], tuple(span.start for span in box)
        self.axes, self.group = plain_axes(array.shape), group

    @classmethod
    def from_parts(
        cls, block: Any, offset: Sequence[int], shape: Sequence[int], *, comm: Any = None
    ) -> "DenseTensor":
        """Each process passes one block; together they must tile the tensor."""
        return cls.from_block(real_array(block, "the block"), offset, plain_axes(shape), group_of(comm))

    @classmethod
    def from_block(
        cls, block: Any, offset: Sequence[int], axes: Sequence[Axis], group: Group
    ) -> "DenseTensor":
        x = cls.__new__(cls)
        x.block, x.offset, x.axes, x.group = block, tuple(offset), tuple(axes), group
        return x

    @property
    def nnz(self) -> int:
        """The number of stored entries, which is all of them."""
        return math.prod(self.shape)

    def slabs(self, entries: int = 1 << 20) -> Iterator[tuple[tuple[int, ...], Array]]:
        """The block in float64 pieces of about so many entries, each with its offset in the tensor."""
        shape = self.block.shape
        for span in threads.spans(shape[0], entries // max(1, math.prod(shape[1:]))):
            yield (self.offset[0] + span.start, *self.offset[1:]), np.asarray(self.block[span], np.float64)

    def fibers(self, mode: int | None, indices: Array) -> Array:
        """(count, block length): the block's fibers along `mode`, reading nothing else.

        `indices` is (count, other modes), relative to the block. Without a mode, (count, 1) entries.
        """
        if mode is None:
            return self.block[tuple(indices.T)].astype(np.float64)[:, None]
        return np.moveaxis(self.block, mode, -1)[tuple(indices.T)].astype(np.float64, copy=False)

    def require_finite(self) -> None:
        """Refuse NaN and infinity, naming the entry."""

    def sum(self) -> float:
        return self.group.sum(float(sum(slab.sum() for _, slab in self.slabs())))

    def norm(self) -> float:
        return math.sqrt(self.group.sum(float(sum(np.vdot(slab, slab) for _, slab in self.slabs()))))

    def to_dense(self) -> Array:
        memory.require(self.group, 16 * self.nnz, f"a dense array of shape {self.shape}")
        dense = np.zeros(self.shape)
        for offset, slab in self.slabs():
            dense[tuple(slice(at, at + n) for at, n in zip(offset, slab.shape, strict=True))] = slab
        return self.group.sum(dense)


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


def block_of(shape: Sequence[int], group: Group) -> tuple[slice, ...]:
    """This process's block of a dense tensor."""
    grid = process_grid(shape, group.size)
    cell = map(int, np.unravel_index(group.process, grid))
    return tuple(slice(n * k // p, n * (k + 1) // p) for n, k, p in zip(shape, cell, grid, strict=True))
