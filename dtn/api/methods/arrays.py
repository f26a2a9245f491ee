"""A model's own arrays, which may be spread over processes."""

from typing import Self

from dtn.api.base import ModelBase
from dtn.arrays import Array


class Arrays(ModelBase):
    @property
    def cores(self) -> list[Array]:
        """Copies of the whole cores, in the expression's order. Every process makes this call.

        >>> tucker = dtn.Tucker(np.ones((2, 3)), [np.ones((4, 2)), np.ones((5, 3))])
        >>> [core.shape for core in tucker.cores]
        [(2, 3), (4, 2), (5, 3)]
        """
        return [self.factorization.whole(core) for core in range(len(self.factorization.cores))]

    def gather(self) -> Self:
        """The same model, whole and local on every process. Every process makes this call.

        >>> local = model.gather()  # one process can now use it without the others
        >>> local.shape
        (3, 3, 2)
        """
        return self._around(self.factorization.gather())
