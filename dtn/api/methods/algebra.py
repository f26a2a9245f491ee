"""A model as the tensor that it stands for."""

from dtn.api.base import ModelBase
from dtn.arrays import Array


class Algebra(ModelBase):
    def norm(self) -> float:
        """The Frobenius norm, from the cores alone. Every process makes this call.

        >>> round(model.norm(), 2), round(x.norm(), 2)
        (10.72, 10.72)
        """
        with self._threads():
            return self.factorization.norm()

    def to_dense(self) -> Array:
        """Every entry; refused if they cannot fit in memory. Every process makes this call.

        >>> dtn.CP(None, [[[1], [2]], [[1], [10]]]).to_dense()
        array([[ 1., 10.],
               [ 2., 20.]])
        """
        with self._threads():
            return self.factorization.to_dense()
