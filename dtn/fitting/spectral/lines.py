"""A dense array seen as many short lines, and the passes over them that an SVD needs."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.fitting.spectral.boxes import SpreadArray, grid_box
from dtn.layouts.tiles import TILE_ENTRIES, contract_in_tiles
from dtn.networks.contraction import product
from dtn.parallel import memory, threads
from dtn.parallel.tall_qr import tall_triangle
from dtn.tensors.blocks import Box, box_at, boxes, corner_of, memory_order, shape_of

ROUND_BYTES = 1 << 22  # the lines of a larger box are fetched in several rounds, so it is never held twice
MOST_ROUNDS = 8
_VECTORS = "v"  # the letter that counts a basis's vectors


class Lines:
    """Each line runs along the first `axes` axes of `array`. Every process makes every call.

    This process works on the lines in `box`. If other processes hold parts of them, a pass fetches those.
    `reserved` is the memory that this process needs for other things.
    """

    def __init__(self, array: SpreadArray, axes: int, reserved: int = 0) -> None:
        self.array = array
        self.axes = axes
        self.reserved = reserved
        self.group = array.group
        self.width, self.count = math.prod(array.shape[:axes]), math.prod(array.shape[axes:])
        across = range(axes, len(array.shape))
        self.are_cut = array.is_cut_outside(across)
        self.box = grid_box(array.shape, across, self.group) if self.are_cut else array.box
        self.letters = "".join(chr(0x100 + axis) for axis in range(len(array.shape)))

    @property
    def _held(self) -> int:
        values = self.array.values
        whole = values.base if isinstance(values.base, np.ndarray) else values
        return self.reserved + whole.nbytes * self.array.disposable

    def _require(self, needed: int, what: str) -> None:
        with self.group.agreed():
            memory.require(self.group, self._held + needed, what, "use lower ranks, or more processes")

    @cached_property
    def _largest_bytes(self) -> int:
        return self.group.max(self.array.values.nbytes)

    def _pieces(self) -> Iterator[tuple[Box, Array]]:
        """This process's whole lines in a few pieces, each with its place among them."""
        sizes = shape_of(self.box)
        everything = box_at([0] * len(sizes), sizes)
        if self.are_cut and self._largest_bytes <= ROUND_BYTES:
            self.array, self.are_cut = self.array.moved(self.box), False
        if not self.are_cut:
            yield everything[self.axes :], self.array.values
            return
        rounds = min(MOST_ROUNDS, math.ceil(self._largest_bytes / ROUND_BYTES))
        axis = max(range(self.axes, len(sizes)), key=sizes.__getitem__)
        for number in range(rounds):
            place = list(everything)
            place[axis] = slice(sizes[axis] * number // rounds, sizes[axis] * (number + 1) // rounds)
            wanted = box_at(np.add(corner_of(self.box), corner_of(place)), shape_of(place))
            yield tuple(place[self.axes :]), self.array.moved(wanted).values

    def _tiles(self, values: Array) -> list[Array]:
        """Views that each hold a few lines, which are near one another in memory."""
        across = [axis for axis in memory_order(values) if axis >= self.axes]
        values = values.transpose([*range(self.axes), *across])
        most = max(min(self.width, 1024), TILE_ENTRIES // self.width)
        return [values[(slice(None),) * self.axes + box] for box in boxes(values.shape[self.axes :], most)]

    def _matrix(self, tile: Array) -> Array:
        return np.asarray(tile, np.float64).reshape(self.width, -1)

    def _summed(self, work: Callable[[Array], Array], columns: int) -> Array:
        """The sum of `work` over matrices whose columns are all the lines."""

        def add_up(tiles: list[Array]) -> Array:
            total = np.zeros((self.width, columns))
            for tile in tiles:
                total += work(self._matrix(tile))
            return total

        parts = []
        for _, values in self._pieces():
            tiles = self._tiles(values)
            parts += threads.each(add_up, [tiles[share] for share in threads.shares(len(tiles), 1)])
            parts = [sum(parts[1:], parts[0])]
        return self.group.sum(parts[0])

    @cached_property
    def gram(self) -> Array:
        self._require(
            8 * (4 + threads.count()) * self.width**2, f"the SVD of an unfolding of side {self.width}"
        )
        return self._summed(lambda matrix: matrix @ matrix.T, self.width)

    def gram_times(self, basis: Array) -> Array:
        """`gram @ basis`, in one pass and without the Gram matrix."""
        return self._summed(lambda matrix: matrix @ (basis.T @ matrix).T, basis.shape[1])

    def triangle(self) -> Array:
        """R of the QR factorization of the matrix whose rows are the lines."""

        def blocks() -> Iterator[Array]:
            yield np.zeros((self.width, self.width))
            for _, values in self._pieces():
                yield from (self._matrix(tile).T for tile in self._tiles(values))

        return tall_triangle(self.group, blocks())

    def combined(self, weights: Array) -> Array:
        """(width, sums) weighted sums of all lines. `weights` has a row for each line in `box`."""
        along, across = self.letters[: self.axes], self.letters[self.axes :]
        weights = weights.reshape(*shape_of(self.box)[self.axes :], weights.shape[1])
        sums = sum(
            contract_in_tiles((values, self.letters), [(weights[place], across + _VECTORS)], along + _VECTORS)
            for place, values in self._pieces()
        )
        return self.group.sum(np.reshape(sums, (self.width, -1)))

    def sketch(self, columns: int, seed: int) -> Array:
        """(width, columns) sums of all lines, with Gaussian weights that are drawn a few at a time."""
        rng, total = np.random.default_rng([seed, self.group.process]), np.zeros((self.width, columns))
        for _, values in self._pieces():
            for matrix in map(self._matrix, self._tiles(values)):
                for span in threads.spans(matrix.shape[1], 1 << 14):
                    total += product(matrix[:, span], rng.standard_normal((span.stop - span.start, columns)))
        return self.group.sum(total)

    def _times(self, basis: Array, values: Array, out: Array | None = None) -> Array:
        along, across = self.letters[: self.axes], self.letters[self.axes :]
        return contract_in_tiles((values, self.letters), [(basis, along + _VECTORS)], _VECTORS + across, out)

    def _room_in_array(self, rank: int) -> Array | None:
        """The first `rank` entries of each line, if they can take a product's place."""
        values = self.array.values
        if self.are_cut or not self.array.disposable or values.dtype.kind != "f":
            return None
        if self.axes > 1 and not values.flags.c_contiguous:
            return None
        return values.reshape(self.width, *values.shape[self.axes :])[:rank]

    def projected(self, basis: Array, overwrite: bool = False, dtype: Any = np.float64) -> SpreadArray:
        """The lines' coordinates in a (width, rank) basis, along a first axis that replaces theirs.

        With `overwrite`, the lines are not needed afterwards. `dtype` is the narrowest type that will do.
        """
        array, axes, rank = self.array, self.axes, basis.shape[1]
        basis = basis.reshape(*array.shape[:axes], rank)
        box, shape = (slice(0, rank), *self.box[axes:]), (rank, *array.shape[axes:])
        what = f"a tensor cut down to the shape {tuple(size for size in shape if size > 1)}"
        if self.are_cut:
            # Sending the products of the lines' parts is cheaper than sending the parts, if the rank is low.
            partial_bytes = self.group.max(8 * rank * math.prod(array.values.shape[axes:]))
            is_cheaper = partial_bytes <= 0.4 * self._largest_bytes
            if is_cheaper and not self.group.any(
                self._held + 3 * partial_bytes > memory.allowance(self.group)
            ):
                partial = self._times(basis[array.box[:axes]], array.values)
                return SpreadArray(partial, (0, *array.offset[axes:]), shape, self.group, True).moved(box)
        room = self._room_in_array(rank) if overwrite else None
        # The processes may differ in their layouts, but must agree on the type.
        if self.group.any(room is None or room.itemsize < np.dtype(dtype).itemsize):
            buffers = 3 * max(ROUND_BYTES, self._largest_bytes // MOST_ROUNDS) if self.are_cut else 0
            self._require(np.dtype(dtype).itemsize * math.prod(shape_of(box)) + buffers, what)
            room = self._empty(rank, dtype)
        assert room is not None
        for place, values in self._pieces():
            self._times(basis, values, room[(slice(None), *place)])
        return SpreadArray(room, corner_of(box), shape, self.group, disposable=True)

    def _empty(self, rank: int, dtype: Any) -> Array:
        """Room for a projection, laid out as the lines are, so that no tile has to be transposed."""
        sizes = (rank, *shape_of(self.box)[self.axes :])
        if self.are_cut:
            return np.empty(sizes, dtype)
        order = list(dict.fromkeys(max(0, axis - self.axes + 1) for axis in memory_order(self.array.values)))
        return np.empty([sizes[axis] for axis in order], dtype).transpose(np.argsort(order))
