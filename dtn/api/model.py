"""What every model can do. The work is done elsewhere, and imported when it is first asked for."""

from typing import Any, Self

from dtn.arrays import Array, position_array
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads
from dtn.storage.atomic import PathLike
from dtn.tensors.axes import LabelTable


class Model:
    """A factored tensor. If it is spread over processes, every process makes every call."""

    def __init__(self, factorization: Factorization) -> None:
        self.factorization = factorization

    @classmethod
    def _around(cls, factorization: Factorization) -> Self:
        model = object.__new__(cls)
        Model.__init__(model, factorization)
        return model

    @property
    def shape(self) -> tuple[int, ...]:
        return self.factorization.shape

    @property
    def modes(self) -> tuple[str, ...]:
        return self.factorization.modes

    @property
    def labels(self) -> LabelTable:
        """Every label, by the mode's name or number. Every process makes this call."""
        return self.factorization.labels

    @property
    def run(self) -> Record | None:
        """How the model was fitted; None if it was made elsewhere."""
        return self.factorization.run

    @property
    def expression(self) -> str:
        return self.factorization.network.expression

    @property
    def rank(self) -> Any:
        """The ranks, in the form that `dtn.fit` takes for this kind of model."""
        return dict(self.factorization.network.ranks)

    @property
    def cores(self) -> list[Array]:
        """Copies of the whole cores, in the expression's order. Every process makes this call."""
        return [self.factorization.whole(core) for core in range(len(self.factorization.cores))]

    def gather(self) -> Self:
        """The same model, whole and local on every process. Every process makes this call."""
        return self._around(self.factorization.gather())

    def norm(self) -> float:
        """The Frobenius norm, from the cores alone. Every process makes this call."""
        with threads.using(self.factorization.group.cores):
            return self.factorization.norm()

    def to_dense(self) -> Array:
        """Every entry; refused if they cannot fit in memory. Every process makes this call."""
        with threads.using(self.factorization.group.cores):
            return self.factorization.to_dense()

    def predict(self, coords: Any) -> Array:
        with self.factorization.group.agreed():
            coords = position_array(coords, self.shape)
        return self.factorization.predict(coords)

    def save(self, path: PathLike) -> None:
        """Write one HDF5 file; an earlier one stays whole if this fails. Every process makes this call."""
        from dtn.similarity.summaries import summarise
        from dtn.storage.factorizations import write_factorization
        from dtn.storage.hdf5 import writing

        model = self.factorization
        with threads.using(model.group.cores), writing(path, model.group, "model") as root:
            write_factorization(root, model, model.summaries or summarise(model))
