"""A model's own arrays, which may be spread over processes."""

from typing import Self

from dtn.api.base import ModelBase
from dtn.arrays import Array


class Arrays(ModelBase):
    @property
    def cores(self) -> list[Array]:
        """Copies of the whole cores, in the expression's order. Every process makes this call."""
        return [self.factorization.whole(core) for core in range(len(self.factorization.cores))]

    def gather(self) -> Self:
        """The same model, whole and local on every process. Every process makes this call."""
        return self._around(self.factorization.gather())
