"""Sharing a large core that has no data mode, such as Tucker's, among the processes."""

from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import Operand, contract
from dtn.networks.factorization import BATCH_ENTRIES
from dtn.parallel import threads
from dtn.parallel.group import Group

LEAST_ENTRIES = 1 << 16  # a smaller core is not worth a message


class Slabs:
    """Each process touches one slab, along the first bond, of the largest of some replicated operands.

    A contraction is a sum over that bond, so the processes' partial results add up to it.
    """

    def __init__(self, operands: Sequence[Operand], group: Group) -> None:
        self.group = group
        largest: Operand = max(operands, key=lambda item: item[0].size, default=(np.zeros(0), ""))
        self.core, self.letters = largest
        self.span = group.span(len(self.core))

    def splits(self, operands: Sequence[Operand]) -> bool:
        worthwhile = self.group.size > 1 and self.core.size >= LEAST_ENTRIES
        return worthwhile and any(array is self.core for array, _ in operands)

    def _cut(self, operands: Sequence[Operand], span: slice) -> list[Operand]:
        return [
            (array[tuple(span if letter == self.letters[0] else slice(None) for letter in letters)], letters)
            for array, letters in operands
        ]

    def mine(self, operands: Sequence[Operand]) -> list[Operand]:
        """Views of this process's part of the operands."""
        return self._cut(operands, self.span) if self.splits(operands) else list(operands)

    def pieces(self, operands: Sequence[Operand]) -> list[list[Operand]]:
        """`mine`, cut further, for work that would otherwise copy the slab. The core must be an operand."""
        mine = self.mine(operands)
        if self.core.size < LEAST_ENTRIES:
            return [mine]
        rows = self.span.stop - self.span.start
        return [self._cut(mine, span) for span in threads.spans(rows, BATCH_ENTRIES // self.core[0].size)]

    def contract(self, operands: Sequence[Operand], output: str) -> Array:
        """The whole contraction. Every process makes this call, with the same operands."""
        part = contract(self.mine(operands), output)
        if not self.splits(operands):
            return part
        if (axis := output.find(self.letters[0])) < 0:
            return self.group.sum(part)
        return np.moveaxis(self.group.concatenate(np.moveaxis(part, axis, 0)), 0, axis)
