"""A model as the tensor that it stands for."""

from dtn.api.base import ModelBase
from dtn.arrays import Array


class Algebra(ModelBase):
    def norm(self) -> float:
        """The Frobenius norm, from the cores alone. Every process makes this call."""
        with self._threads():
            return self.factorization.norm()

    def to_dense(self) -> Array:
        """Every entry; refused if they cannot fit in memory. Every process makes this call."""
        with self._threads():
            return self.factorization.to_dense()
