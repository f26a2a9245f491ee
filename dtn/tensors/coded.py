"""An array that is held as small codes, since few distinct numbers occur in it."""

from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.tensors.ordering import take


@dataclass(frozen=True, eq=False)
class Coded:
    """Number n is `table[codes[n]]`. With an empty table, the codes are the numbers themselves."""

    codes: Array
    table: Array

    @classmethod
    def plain(cls, numbers: Array) -> "Coded":
        return cls(numbers, np.zeros(0, numbers.dtype))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, where: slice | Array) -> Array:
        codes = self.codes[where]
        return take(self.table, codes) if len(self.table) else codes.astype(self.table.dtype, copy=False)

    def decoded(self) -> "Coded":
        return Coded.plain(self[:]) if len(self.table) or not len(self.codes) else self
