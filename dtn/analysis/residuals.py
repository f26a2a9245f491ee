"""A tensor's stored entries beside an aligned model's values at them. Every process makes every call."""

from collections.abc import Iterable, Iterator

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import contract
from dtn.networks.factorization import Factorization
from dtn.parallel.group import Group
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

_ENTRIES_AT_ONCE = 1 << 20

# Entries side by side: a position array for each mode, which broadcasts to the data's and the model's values.
Piece = tuple[list[Array], Array, Array]


def sparse_pieces(model: Factorization, tensor: SparseTensor) -> list[Piece]:
    count, total = 1 + model.group.max(len(tensor.values)) // _ENTRIES_AT_ONCE, len(tensor.values)
    pieces = []
    for k in range(count):
        span = slice(total * k // count, total * (k + 1) // count)
        columns = [column[span] for column in tensor.columns]
        pieces.append(
            (columns, tensor.values[span], model.predict(np.stack(columns, axis=1, dtype=np.int64)))
        )
    return pieces


class DensePieces:
    """The slabs of this process's block, each with the model's values there, made anew on each pass."""

    def __init__(self, model: Factorization, tensor: DenseTensor) -> None:
        self.network, self.tensor = model.network, tensor
        self.cores = [core.values for core in model.cores]
        for number, core in enumerate(model.cores):
            if modes := self.network.modes(number):
                rows = tensor.offset[modes[0]] + np.arange(tensor.block.shape[modes[0]])
                self.cores[number] = core.rows(rows, model.group)

    def __iter__(self) -> Iterator[Piece]:
        network = self.network
        for offset, slab in self.tensor.slabs(_ENTRIES_AT_ONCE, in_order=True):
            ranges = [np.arange(at, at + size) for at, size in zip(offset, slab.shape, strict=True)]
            operands = []
            for number, values in enumerate(self.cores):
                for axis, mode in enumerate(network.modes(number)):
                    values = values.take(ranges[mode] - (0 if axis else self.tensor.offset[mode]), axis)
                operands.append((values, network.stored(number)))
            yield list(np.ix_(*ranges)), slab, contract(operands, network.output)


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, or 0 where the whole is 0."""
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def residual_squares(pieces: Iterable[Piece], group: Group) -> float:
    with group.agreed():
        squares = float(sum(np.square(data - fitted).sum() for _, data, fitted in pieces))
    return group.sum(squares)
