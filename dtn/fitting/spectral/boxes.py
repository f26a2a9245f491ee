"""A dense array of which each process holds one box, while a direct decomposition cuts it down."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import Core
from dtn.parallel.group import Group
from dtn.tensors.blocks import Box, block_of, box_at, corner_of, process_grid, shape_of, sum_of_squares


def grid_box(shape: Sequence[int], axes: Sequence[int], group: Group) -> Box:
    """This process's box when only `axes` are cut."""
    cut = dict(zip(axes, block_of([shape[axis] for axis in axes], group), strict=True))
    return tuple(cut.get(axis, slice(0, size)) for axis, size in enumerate(shape))


def _overlaps(mine: Array, theirs: Array) -> tuple[Array, dict[int, Box]]:
    """How many entries of my box are in each process's, and where in mine. A box is (starts, stops)."""
    starts = np.maximum(theirs[:, 0], mine[0])
    sizes = (np.minimum(theirs[:, 1], mine[1]) - starts).clip(0)
    counts = sizes.prod(axis=1)
    return counts, {p: box_at(starts[p] - mine[0], sizes[p]) for p in np.flatnonzero(counts).tolist()}


def _views(buffer: Array, parts: dict[int, Box]) -> list[tuple[Array, Box]]:
    """Consecutive runs of a flat buffer, each in the shape of one part."""
    ends = np.cumsum([math.prod(shape_of(part)) for part in parts.values()], dtype=int)
    runs = np.split(buffer, ends)
    return [(run.reshape(shape_of(part)), part) for run, part in zip(runs, parts.values(), strict=False)]


@dataclass(frozen=True)
class SpreadArray:
    """`values` starts at `offset` of an array of `shape`. Every process makes every call.

    The values have the same type on every process. Only those marked `disposable` may be overwritten.
    """

    values: Array
    offset: tuple[int, ...]
    shape: tuple[int, ...]
    group: Group
    disposable: bool = False

    @classmethod
    def from_whole(cls, array: Array, axes: Sequence[int], group: Group) -> "SpreadArray":
        box = grid_box(array.shape, axes, group)
        return cls(array[box], corner_of(box), array.shape, group)

    @property
    def box(self) -> Box:
        return box_at(self.offset, self.values.shape)

    def transposed(self, axes: Sequence[int]) -> "SpreadArray":
        offset, shape = (tuple(each[axis] for axis in axes) for each in (self.offset, self.shape))
        return replace(self, values=self.values.transpose(axes), offset=offset, shape=shape)

    def squared_norm(self) -> float:
        return self.group.sum(sum_of_squares(self.values))

    def _packed(self, parts: dict[int, Box], count: int) -> Array:
        buffer = np.empty(count, self.values.dtype)
        for room, part in _views(buffer, parts):
            room[...] = self.values[part]
        return buffer

    def moved(self, box: Box) -> "SpreadArray":
        """The same array, of which this process now holds `box`, after one exchange.

        Where the boxes that are held now overlap, their values are added.
        """
        group, me = self.group, self.group.process
        ends = [[corner_of(each), [span.stop for span in each]] for each in (self.box, box)]
        held, wanted = group.concatenate(np.array([ends], np.int64), np.ones(group.size, int)).swapaxes(0, 1)
        if np.array_equal(held, wanted):
            return self
        sent, leaving = _overlaps(held[me], wanted)
        arriving, rooms = _overlaps(wanted[me], held)
        staying = [(self.values[leaving.pop(me)], rooms.pop(me))] if sent[me] else []
        sent[me] = arriving[me] = 0
        arrived = group.exchange(self._packed(leaving, sent.sum()), sent, arriving)
        values = np.zeros(shape_of(box), self.values.dtype)
        for part, room in staying + _views(arrived, rooms):
            values[room] += part
        return SpreadArray(values, corner_of(box), self.shape, group, disposable=True)

    def is_cut_outside(self, axes: Sequence[int]) -> bool:
        """Whether some process holds only part of an axis that is not one of these."""
        others = [axis for axis in range(len(self.shape)) if axis not in axes]
        return self.group.any(any(self.values.shape[axis] != self.shape[axis] for axis in others))

    def cut_along(self, axes: Sequence[int]) -> "SpreadArray":
        """The same array, cut along no axis but these."""
        return self.moved(grid_box(self.shape, axes, self.group)) if self.is_cut_outside(axes) else self

    def sampled(self, whole_axes: int, count: int, seed: int) -> "SpreadArray":
        """The first so many axes, at `count` random positions of the others, whatever the boxes are.

        The other axes are divided into a grid of `count` cells, and each cell gives one position.
        """
        sizes, spans = self.shape[whole_axes:], self.box[whole_axes:]
        grid = process_grid(sizes, count)
        cells = tuple(
            slice(span.start * parts // size, -(-span.stop * parts // size))
            for span, parts, size in zip(spans, grid, sizes, strict=True)
        )
        rng = np.random.default_rng(seed)
        positions = [
            ((cell * size + rng.integers(size, size=grid)) // parts)[cells] - span.start
            for cell, size, parts, span in zip(np.indices(grid, sparse=True), sizes, grid, spans, strict=True)
        ]
        # A cell may lie in several boxes. Those that do not hold its position add zeros.
        pairs = zip(positions, shape_of(spans), strict=True)
        inside = np.all([(at >= 0) & (at < length) for at, length in pairs], axis=0)
        values = np.zeros((*inside.shape, *self.values.shape[:whole_axes]))
        lines = np.moveaxis(self.values, range(whole_axes), range(-whole_axes, 0))
        values[inside] = lines[tuple(at[inside] for at in positions)]
        values = np.moveaxis(values, range(-whole_axes, 0), range(whole_axes))
        shape = (*self.shape[:whole_axes], *grid)
        sample = SpreadArray(values, self.offset[:whole_axes] + corner_of(cells), shape, self.group)
        return sample.moved(grid_box(shape, range(whole_axes, len(shape)), self.group))

    def whole(self) -> Array:
        array = np.zeros(self.shape)
        array[self.box] = self.values
        return self.group.sum(array)

    def as_core(self, modes: int, positions: Array | None = None) -> Core:
        """A core whose mode is the first so many axes; `positions` names the slices if some are left out."""
        held = self.cut_along(range(modes))
        spans = np.ix_(*(np.arange(span.start, span.stop) for span in held.box[:modes]))
        rows = np.ravel_multi_index(spans, self.shape[:modes]).ravel()
        values = np.ascontiguousarray(held.values, np.float64).reshape(len(rows), *self.shape[modes:])
        return Core(values, rows if positions is None else positions[rows]).moved(self.group, None)
