"""A tensor's stored entries beside the values of a model that has the same axes.

Every process makes a `Residuals`, which fetches the rows that its entries touch. After that, nothing is sent.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.kernels.residuals import add_squares, add_values, line_squares
from dtn.kernels.sizes import at_least
from dtn.layouts.numbering import numbered_column, touched_by
from dtn.layouts.products import panels
from dtn.layouts.tiles import narrow_product
from dtn.networks.contraction import contract
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.launch import local
from dtn.tensors.blocks import Box, boxes, is_fortran
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

ENTRIES_AT_ONCE = 1 << 18
WORTH_COMPILING = 1 << 17  # entries; the kernel for CP is compiled for each rank

# Entries side by side: a position array for each mode, which broadcasts to the data's and the model's values.
Piece = tuple[list[Array], Array, Array]


class Residuals(ABC):
    """`touched[mode]` lists positions among which are all that this process's entries have."""

    touched: list[Array]

    @abstractmethod
    def __iter__(self) -> Iterator[Piece]:
        """This process's entries in lexicographic order, a piece at a time."""

    @abstractmethod
    def squares(self, modes: list[int]) -> list[Array]:
        """For each mode, (touched, 3) sums over stored entries: of data², model² and (data - model)²."""


class SparseResiduals(Residuals):
    def __init__(self, model: Factorization, x: SparseTensor, dtype: Any) -> None:
        self.x = x
        self.touched, self.ids = [], []  # ids[mode] has each entry's place in touched[mode]
        network = model.network
        for mode, size in enumerate(x.shape):
            if network.modes(network.core_of(mode))[0] == mode:
                column = numbered_column(x, mode)
                self.touched.append(touched_by(column))
                self.ids.append(column.codes)
            else:  # only a core's first mode is split by rows
                self.touched.append(np.arange(size))
                self.ids.append(x.coded_columns[mode][:].astype(np.uint32))
        cores = [
            _rows_at(core, self.touched[network.modes(number)[0]], model, dtype)
            if network.modes(number)
            else core
            for number, core in enumerate(model.cores)
        ]
        self.model = replace(model, cores=cores, group=local())
        self.factors: tuple[Array, ...] = ()
        is_cp = replace(network, terms=network.terms[:-1]).is_khatri_rao and cores[-1].positions is None
        if is_cp and at_least(x.nnz, WORTH_COMPILING):
            factors = (cores[network.core_of(mode)].matrix for mode in range(len(x.shape)))
            self.factors = tuple(threads.each(lambda factor: padded_copy(factor, dtype), factors))
            self.weights = padded_copy(cores[-1].matrix, dtype)

    def _fitted(self, span: slice) -> Array:
        if not self.factors:
            return self.model.predict(np.stack([ids[span] for ids in self.ids], axis=1, dtype=np.int64))
        fitted = np.zeros(span.stop - span.start)

        def fill(share: slice) -> None:
            ids = tuple(ids[span][share].astype(np.uint32, copy=False) for ids in self.ids)
            for panel in panels(self.weights):
                add_values(ids, self.factors, self.weights, fitted[share], *panel)

        threads.each(fill, threads.shares(len(fitted), 1 << 14))
        return fitted

    def _spans(self) -> list[slice]:
        return threads.spans(len(self.x.coded_values), ENTRIES_AT_ONCE * threads.count())

    def __iter__(self) -> Iterator[Piece]:
        for span in self._spans():
            yield (
                [column[span] for column in self.x.coded_columns],
                self.x.coded_values[span],
                self._fitted(span),
            )

    def squares(self, modes: list[int]) -> list[Array]:
        sums = {mode: np.zeros((len(self.touched[mode]), 3)) for mode in modes}

        def add(span: slice) -> None:
            data, fitted = self.x.coded_values[span], np.asarray(self._fitted(span), np.float64)
            ids = {mode: self.ids[mode][span].astype(np.uint32, copy=False) for mode in modes}
            threads.each(lambda mode: add_squares(ids[mode], data, fitted, sums[mode]), modes)

        for span in self._spans():
            add(span)
        return list(sums.values())


def _rows_at(core: Core, positions: Array, model: Factorization, dtype: Any) -> Core:
    """A local core whose row k is that at `positions[k]`. Every process makes this call."""
    if model.group.size > 1:  # single precision halves the messages
        core = Core(np.asarray(core.values, dtype), core.positions, core.bounds)
    has_just_those = model.group.size == 1 and np.array_equal(np.asarray(core.positions), positions)
    rows = np.asarray(core.values) if has_just_those else core.rows(positions, model.group)
    return Core(rows, np.arange(len(positions)))


class DenseResiduals(Residuals):
    def __init__(self, model: Factorization, x: DenseTensor, dtype: Any) -> None:
        self.x = x
        self.network = model.network
        self.dtype = np.result_type(dtype, np.float32 if x.block.dtype.itemsize < 8 else np.float64)
        self.touched = [at + np.arange(size) for at, size in zip(x.offset, x.block.shape, strict=True)]
        self.cores = []  # cut down to the block
        for number, core in enumerate(model.cores):
            modes = self.network.modes(number)
            values = core.rows(self.touched[modes[0]], model.group) if modes else core.values
            for axis, mode in enumerate(modes[1:], 1):
                values = values.take(self.touched[mode], axis)
            self.cores.append(np.asarray(values, self.dtype))

    def _fitted(self, box: Box, letters: str) -> Array:
        """The model's values in a box of the block, with its axes in the order of `letters`."""
        network = self.network
        operands = [
            (values[tuple(box[mode] for mode in network.modes(number))], network.stored(number))
            for number, values in enumerate(self.cores)
        ]
        return contract(operands, letters, narrow_product if self.x.block.size > ENTRIES_AT_ONCE else None)

    def __iter__(self) -> Iterator[Piece]:
        for box in boxes(self.x.block.shape, ENTRIES_AT_ONCE):
            positions = np.ix_(*(touched[span] for touched, span in zip(self.touched, box, strict=True)))
            data = np.asarray(self.x.block[box], np.float64)
            yield list(positions), data, self._fitted(box, self.network.output)

    def squares(self, modes: list[int]) -> list[Array]:
        """The model's own squares are left at zero, since its cores give them for less."""
        block = self.x.block
        step = -1 if is_fortran(block) else 1  # so that the axes are in the order of the memory
        everything = list(boxes(block.shape, ENTRIES_AT_ONCE, fortran=step < 0))

        def lane(share: slice) -> list[Array]:
            sums = [np.zeros((size, 3)) for size in block.shape]
            for box in everything[share]:
                data = np.ascontiguousarray(block[box].T if step < 0 else block[box], self.dtype)
                parts = _squares_by_axis(data, self._fitted(box, self.network.output[::step]))
                for total, span, part in zip(sums, box, parts[::step], strict=True):
                    total[span, ::2] += part.T
            return sums

        lanes = threads.each(lane, threads.shares(len(everything), 1))
        return [np.sum([sums[mode] for sums in lanes], axis=0) for mode in modes]


def _squares_by_axis(data: Array, fitted: Array) -> list[Array]:
    """For each axis, (2, its size) squares of the data and of the residual, in one pass at any order."""
    shape = data.shape
    cut = min(range(1, len(shape)), key=lambda k: max(math.prod(shape[:k]), math.prod(shape[k:])))
    halves = np.zeros((2, *shape[:cut])), np.zeros((2, *shape[cut:]))
    matrices = (np.ascontiguousarray(each).reshape(math.prod(shape[:cut]), -1) for each in (data, fitted))
    read_only = (np.broadcast_to(each, each.shape) for each in matrices)  # one compiled version serves all
    line_squares(*read_only, *(half.reshape(2, -1) for half in halves))
    return [
        half.sum(axis=tuple(other for other in range(1, half.ndim) if other != axis))
        for half in halves
        for axis in range(1, half.ndim)
    ]


def residuals(model: Factorization, x: SparseTensor | DenseTensor, dtype: Any = np.float64) -> Residuals:
    """With float32, the model's values are computed in that precision where it saves time."""
    return DenseResiduals(model, x, dtype) if isinstance(x, DenseTensor) else SparseResiduals(model, x, dtype)
