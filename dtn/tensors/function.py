"""A tensor whose values are computed when they are asked for."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array, real_array
from dtn.errors import InputError
from dtn.parallel import memory
from dtn.parallel.launch import group_of
from dtn.tensors.axes import MAX_MODEL_ORDER, HasAxes, plain_axes
from dtn.tensors.blocks import block_of, boxes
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

    def computed(self) -> DenseTensor:
        """Every value, of which each process computes one block."""
        mine = block_of(self.shape, self.group)
        ranges = [np.arange(span.start, span.stop) for span in mine]
        block = np.empty([len(positions) for positions in ranges])
        with self.group.agreed():
            for box in boxes(block.shape, 1 << 15):
                grid = np.meshgrid(
                    *(r[span] for r, span in zip(ranges, box, strict=True)), indexing="ij", copy=False
                )
                block[box] = self.values_at(np.stack(grid, -1).reshape(-1, len(box))).reshape(grid[0].shape)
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
