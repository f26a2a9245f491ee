"""A dense array of which each process holds one box, while a direct decomposition cuts it down."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import Core
from dtn.parallel.group import Group
from dtn.tensors.blocks import Box, block_of, box_at


def grid_box(shape: Sequence[int], axes: Sequence[int], group: Group) -> Box:
    """This process's box when only `axes` are cut."""
    cut = dict(zip(axes, block_of([shape[axis] for axis in axes], group), strict=True))
    return tuple(cut.get(axis, slice(0, size)) for axis, size in enumerate(shape))


def _overlap(box: Box, other: Box) -> Box:
    """The part of `box` that is in `other`, counted from the corner of `box`."""
    return tuple(
        slice(max(b.start - a.start, 0), max(min(a.stop, b.stop) - a.start, 0))
        for a, b in zip(box, other, strict=True)
    )


@dataclass(frozen=True)
class Boxed:
    """`values` starts at `offset` of an array of `shape`. Every process makes every call."""

    values: Array
    offset: tuple[int, ...]
    shape: tuple[int, ...]
    group: Group

    @classmethod
    def from_whole(cls, array: Array, axes: Sequence[int], group: Group) -> "Boxed":
        box = grid_box(array.shape, axes, group)
        return cls(array[box], tuple(span.start for span in box), array.shape, group)

    @property
    def box(self) -> Box:
        return box_at(self.offset, self.values.shape)

    def transposed(self, axes: Sequence[int]) -> "Boxed":
        offset, shape = (tuple(each[axis] for axis in axes) for each in (self.offset, self.shape))
        return Boxed(self.values.transpose(axes), offset, shape, self.group)

    def moved(self, box: Box) -> "Boxed":
        """The same array, of which this process now holds `box`."""
        group = self.group
        if not group.any(box != self.box):
            return self
        held, wanted = zip(*group.allgather((self.box, box)), strict=True)
        values = np.empty([span.stop - span.start for span in box])
        for step in range(group.size):  # one partner at a time, so that the buffers stay small
            to, sender = (group.process + step) % group.size, (group.process - step) % group.size
            leaving, room = self.values[_overlap(self.box, wanted[to])], values[_overlap(box, held[sender])]
            sent, arriving = np.zeros((2, group.size), np.int64)
            sent[to], arriving[sender] = leaving.size, room.size
            room[...] = (
                group.exchange(leaving.ravel(), sent, arriving).reshape(room.shape) if step else leaving
            )
        return Boxed(values, tuple(span.start for span in box), self.shape, group)

    def cut_along(self, axes: Sequence[int]) -> "Boxed":
        """The same array, cut along no axis but these."""
        others = [axis for axis in range(len(self.shape)) if axis not in axes]
        if self.group.any(any(self.values.shape[axis] != self.shape[axis] for axis in others)):
            return self.moved(grid_box(self.shape, axes, self.group))
        return self

    def whole(self) -> Array:
        array = np.zeros(self.shape)
        array[self.box] = self.values
        return self.group.sum(array)

    def as_core(self, modes: int, positions: Array | None = None) -> Core:
        """A core whose mode is the first so many axes; `positions` names the slices if some are left out."""
        held = self.cut_along(range(modes))
        spans = np.ix_(*(np.arange(span.start, span.stop) for span in held.box[:modes]))
        rows = np.ravel_multi_index(spans, self.shape[:modes]).ravel()
        values = np.ascontiguousarray(held.values).reshape(len(rows), *self.shape[modes:])
        return Core(values, rows if positions is None else positions[rows]).moved(self.group, None)

    def matrix(self, axes: int) -> Array:
        """This process's values, with a row for each index of the first so many axes."""
        sizes = self.values.shape
        return self.values.reshape(math.prod(sizes[:axes]), math.prod(sizes[axes:]))
