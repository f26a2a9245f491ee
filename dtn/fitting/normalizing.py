"""Making every slice of one mode count alike: they are fitted at one norm, and scaled back in the model.

Every process makes every call.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.slice_sums import data_totals
from dtn.layouts.numbering import numbered_column, touched_by
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import memory
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor


@dataclass(frozen=True)
class Normalization:
    mode: int
    sizes: Core  # each slice's norm over the root mean square of them all, so the tensor keeps its norm

    @classmethod
    def of(cls, x: Any, mode: int) -> "Normalization":
        if not isinstance(x, SparseTensor | DenseTensor):
            raise InputError("normalize needs stored entries, not a FunctionTensor")
        x.require_finite()
        positions, totals = data_totals(x, mode)
        squares = totals[:, 2]
        total, count = x.group.sum(np.array([squares.sum(), np.count_nonzero(squares)]))
        return cls(mode, Core(np.sqrt(squares * count / (total or 1)), positions))

    def _at(self, positions: Array, group: Any) -> Array:
        sizes = self.sizes.rows(positions, group)
        return np.where(sizes > 0, sizes, 1.0)

    def applied(self, x: SparseTensor | DenseTensor) -> SparseTensor | DenseTensor:
        if isinstance(x, SparseTensor):
            column = numbered_column(x, self.mode)
            sizes = self._at(touched_by(column), x.group)[column.codes]
            return SparseTensor.from_sorted(x.columns, x.values / sizes, x.axes, x.group)
        with x.group.agreed():
            memory.require(x.group, 16 * math.prod(x.block.shape), "a normalized copy of the tensor")
        sizes = self._at(x.offset[self.mode] + np.arange(x.block.shape[self.mode]), x.group)
        whole = tuple(slice(0, size) for size in x.block.shape)
        block = np.asarray(x.block[whole]) / sizes.reshape([-1] + [1] * (len(x.shape) - 1 - self.mode))
        return DenseTensor.from_block(block, x.offset, x.axes, x.group)

    def scaled(self, model: Factorization, power: int) -> Factorization:
        """With `power` 1, from a model of the normalized tensor to one of the data; with -1, back."""
        number, cores = model.network.core_of(self.mode), list(model.cores)
        core = cores[number]
        assert core.positions is not None
        sizes = self._at(core.positions, model.group).reshape([-1] + [1] * (core.values.ndim - 1))
        cores[number] = replace(core, values=core.values * sizes**power)
        return replace(model, cores=cores)
