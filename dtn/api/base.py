"""What every topic of a model's methods builds on: the factorization, and the facts about it."""

from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads
from dtn.tensors.axes import LabelTable

Mode = str | int
Ranked = list[tuple[dict[str, str], float]]


class ModelBase:
    """Holds a factorization. A public class declares its kind: `class CP(Model, kind="cp")`."""

    _classes: ClassVar[dict[str, type["ModelBase"]]] = {}
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind = kind
            ModelBase._classes[kind] = cls

    def __init__(self, factorization: Factorization) -> None:
        self.factorization = factorization

    @classmethod
    def _around(cls, factorization: Factorization) -> Self:
        """A model of this class. Nothing is copied or checked."""
        model = object.__new__(cls)
        ModelBase.__init__(model, factorization)
        return model

    @staticmethod
    def _of_kind(factorization: Factorization) -> Any:
        """A model of whichever public class suits the factorization's kind. Nothing is copied or checked."""
        return ModelBase._classes[factorization.kind]._around(factorization)

    def _threads(self) -> AbstractContextManager[Any]:
        """Within this, work uses the process's share of the cores."""
        return threads.using(self.factorization.group.cores)

    def _tensor(self, x: Any) -> Any:
        from dtn.io.objects import as_tensor

        return as_tensor(x, self.factorization.group)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode.

        >>> model.shape
        (3, 3, 2)
        """
        return self.factorization.shape

    @property
    def modes(self) -> tuple[str, ...]:
        """The name of each mode.

        >>> model.modes
        ('shop', 'item', 'month')
        """
        return self.factorization.modes

    @property
    def labels(self) -> LabelTable:
        """Every label, by the mode's name or number. Every process makes this call.

        >>> model.labels["item"]
        ['ice', 'soup', 'tea']
        """
        return self.factorization.labels

    @property
    def run(self) -> Record | None:
        """How it was fitted, as a dict whose entries are also attributes; None if it was made elsewhere.

        >>> model.run.method, round(model.run.fit, 3)
        ('als', 1.0)
        """
        return self.factorization.run

    @property
    def expression(self) -> str:
        """The network as an einsum expression. CP's last term stands for its weights.

        >>> model.expression
        'ia,ja,ka,a->ijk'
        """
        return self.factorization.network.expression

    @property
    def rank(self) -> Any:
        """The ranks, in the form that `dtn.fit` takes for this kind of model.

        >>> dtn.Network("ia,ab,jb->ij", [np.ones((4, 2)), np.ones((2, 3)), np.ones((5, 3))]).rank
        {'a': 2, 'b': 3}
        """
        return dict(self.factorization.network.ranks)
