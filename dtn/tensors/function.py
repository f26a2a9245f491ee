"""A tensor whose values are computed when they are asked for."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dtn.arrays import Array, real_array
from dtn.errors import InputError
from dtn.parallel import memory
from dtn.parallel.launch import group_of
from dtn.tensors.axes import MAX_MODEL_ORDER, HasAxes, plain_axes
from dtn.tensors.blocks import Box, block_of, boxes
from dtn.tensors.dense import DenseTensor


class FunctionTensor(HasAxes):
    """`f(coords)` gives the values at (count, order) 0-based positions. For sampled methods.

    Every process makes every call, and calls `f` for its own share of the entries.

    >>> sums = dtn.FunctionTensor(lambda coords: coords.sum(axis=1), shape=(10, 10, 10))
    >>> dtn.fit(sums, rank=2, model="tt").predict([[1, 2, 3]]).round(2)
    array([6.])
    """

    read_seconds = 0.0

    def __init__(self, f: Callable[[Array], Any], shape: Sequence[int], *, comm: Any = None) -> None:
        self.f, self.axes, self.group = f, plain_axes(shape, most=MAX_MODEL_ORDER), group_of(comm)

    @property
    def nnz(self) -> int:
        """The number of entries, none of which is stored.

        >>> dtn.FunctionTensor(lambda coords: coords.sum(axis=1), shape=(10,) * 12).nnz
        1000000000000
        """
        return math.prod(self.shape)

    def values_at(self, coords: Array) -> Array:
        """The checked values at these positions. Not collective."""
        if not len(coords):
            return np.zeros(0)
        values = real_array(self.f(coords), "the function's values").astype(np.float64, copy=False)
        if values.shape != (len(coords),):
            raise InputError(f"the function gave shape {values.shape} for {len(coords)} coordinates")
        if not (finite := np.isfinite(values)).all():
            bad = finite.argmin()
            raise InputError(f"the function gave {values[bad]} at {tuple(coords[bad].tolist())}")
        return values

    def fetched(self, coords: Array) -> Array:
        """The same, where every process makes the call, and may ask for different positions."""
        with self.group.agreed():
            values = self.values_at(coords)
        return values

    def in_rounds(self, batches: Sequence[Callable[[], Array]]) -> Iterator[Array]:
        """The values at each batch of positions. Every process makes this call, and may have any number."""
        for number in range(self.group.max(len(batches))):
            if number < len(batches):
                yield self.fetched(batches[number]())
            else:
                self.fetched(np.zeros((0, len(self.axes)), np.int64))

    def computed(self) -> DenseTensor:
        """Every value, of which each process computes one block."""
        mine = block_of(self.shape, self.group)
        block = np.empty([span.stop - span.start for span in mine])

        def coords(box: Box) -> Array:
            corner = [outer.start + inner.start for outer, inner in zip(mine, box, strict=True)]
            return np.argwhere(np.ones(block[box].shape, bool)) + corner

        parts = list(boxes(block.shape, 1 << 15))
        for number, values in enumerate(self.in_rounds([partial(coords, box) for box in parts])):
            block[parts[number]] = values.reshape(block[parts[number]].shape)
        return DenseTensor.from_block(block, [span.start for span in mine], self.axes, self.group)

    def to_dense(self) -> Array:
        """Every value, on every process; refused if they cannot fit in memory.

        >>> dtn.FunctionTensor(lambda coords: coords.sum(axis=1), shape=(2, 3)).to_dense()
        array([[0., 1., 2.],
               [1., 2., 3.]])
        """
        memory.require(self.group, 16 * self.nnz, f"a dense array of shape {self.shape}")
        return self.computed().to_dense()

    def norm(self) -> float:
        """The Frobenius norm, which computes every value.

        >>> dtn.FunctionTensor(lambda coords: np.ones(len(coords)), shape=(3, 3)).norm()
        3.0
        """
        return float(np.linalg.norm(self.to_dense()))
