"""The kinds of model, in TensorLy's layouts, and loading one from a file.

Every constructor makes a local model from copies of its arrays. `modes` names the modes, and `labels`
gives their labels, by name or as a list with None for a mode that has none.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from math import comb, isqrt
from typing import Any

import numpy as np

from dtn.api.assembly import GivenLabels, Names, assemble, checked
from dtn.api.model import Model
from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.factorization import Factorization
from dtn.networks.network import named_terms, parse, pitf_columns
from dtn.parallel.launch import group_of, local
from dtn.storage.atomic import PathLike
from dtn.tensors.axes import MAX_MODEL_ORDER


def _numbered(what: str, arrays: Any) -> dict[str, Any]:
    """One array for each mode, keyed by its name in an error."""
    named = {f"{what} {number}": array for number, array in enumerate(arrays)}
    if not 2 <= len(named) <= MAX_MODEL_ORDER:
        raise InputError(f"a model needs 2 to {MAX_MODEL_ORDER} {what}s, one for each mode, not {len(named)}")
    return named


def _weighted(kind: str, weights: Any, factors: Any, modes: Names, labels: GivenLabels) -> Factorization:
    arrays = _numbered("factor", factors)
    terms, output, bond = named_terms(kind, len(arrays))
    weights = np.ones(checked(arrays["factor 0"], "factor 0", 2).shape[1]) if weights is None else weights
    return assemble(kind, (*terms, bond), output, {**arrays, "the weights": weights}, modes, labels)


class _Unpacking(Model):
    """A model that unpacks, and is indexed, as TensorLy's is."""

    def _parts(self) -> Sequence[Any]:
        return self.cores

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts())

    def __getitem__(self, index: Any) -> Any:
        return self._parts()[index]

    def __len__(self) -> int:
        return len(self._parts())

    def __bool__(self) -> bool:
        return True  # without this, `if model:` would gather the cores to count them


class CP(_Unpacking, kind="cp"):
    """A weighted sum of outer products. `factors[n]` is (size of mode n, rank); `weights` may be None.

    >>> cp = dtn.CP([2], [[[1], [3]], [[5]]], labels={"shop": ["north", "south"], "item": ["tea"]})
    >>> cp.predict({"shop": "south", "item": "tea"})
    array([30.])
    >>> weights, factors = cp
    """

    def __init__(
        self, weights: Any, factors: Any, *, modes: Names = None, labels: GivenLabels = None
    ) -> None:
        super().__init__(_weighted("cp", weights, factors, modes, labels))

    @property
    def rank(self) -> int:
        """The number of components, with any offsets.

        >>> model.rank
        2
        """
        return len(self.weights)

    @property
    def weights(self) -> Array:
        """A weight for each component. In a fitted model the factors' columns have length 1.

        >>> model.weights.round(2)
        array([8.06, 7.07])
        """
        return self.factorization.whole(len(self.shape))

    @property
    def cores(self) -> list[Array]:
        """Copies of the factors; `factors` is the same. Every process makes this call.

        >>> [factor.shape for factor in model.factors]
        [(3, 2), (3, 2), (2, 2)]
        """
        return [self.factorization.whole(mode) for mode in range(len(self.shape))]

    factors = cores

    def _parts(self) -> Sequence[Any]:
        return self.weights, self.factors


class Tucker(_Unpacking, kind="tucker"):
    """A core, multiplied along mode n by `factors[n]`, which is (size of mode n, core.shape[n]).

    >>> tucker = dtn.Tucker(np.ones((2, 3)), [np.ones((4, 2)), np.ones((5, 3))])
    >>> core, factors = tucker
    >>> tucker.shape
    (4, 5)
    """

    def __init__(self, core: Any, factors: Any, *, modes: Names = None, labels: GivenLabels = None) -> None:
        arrays = _numbered("factor", factors)
        terms, output, _ = named_terms("tucker", len(arrays))
        super().__init__(assemble("tucker", terms, output, {"the core": core, **arrays}, modes, labels))

    @property
    def rank(self) -> tuple[int, ...]:
        """The shape of the core.

        >>> dtn.fit(x, rank=2, model="tucker").rank
        (2, 2, 2)
        """
        return self.factorization.cores[0].values.shape

    @property
    def core(self) -> Array:
        """A copy of the core.

        >>> dtn.fit(x, rank=2, model="tucker").core.shape
        (2, 2, 2)
        """
        return self.factorization.whole(0)

    @property
    def factors(self) -> list[Array]:
        """Copies of the factors. Every process makes this call.

        >>> [factor.shape for factor in dtn.fit(x, rank=2, model="tucker").factors]
        [(3, 2), (3, 2), (2, 2)]
        """
        return [self.factorization.whole(1 + mode) for mode in range(len(self.shape))]

    def _parts(self) -> Sequence[Any]:
        return self.core, self.factors


class _Chain(_Unpacking):
    def __init__(self, cores: Any, *, modes: Names = None, labels: GivenLabels = None) -> None:
        arrays = _numbered("core", cores)
        terms, output, _ = named_terms(self._kind, len(arrays))
        super().__init__(assemble(self._kind, terms, output, arrays, modes, labels))
        if self._kind == "tt" and self.factorization.network.ranks[terms[0][0]] != 1:
            raise InputError("a train's first and last bonds must have rank 1; otherwise it is a TensorRing")

    @property
    def rank(self) -> tuple[int, ...]:
        """Entry k is the bond after core k. A train leaves out the last, which is 1.

        >>> dtn.TensorRing([np.ones((3, 4, 2)), np.ones((2, 5, 3))]).rank
        (2, 3)
        """
        after = tuple(core.values.shape[-1] for core in self.factorization.cores)
        return after[:-1] if self._kind == "tt" else after

    @property
    def factors(self) -> list[Array]:
        """The cores, under TensorLy's name for them. Every process makes this call.

        >>> [core.shape for core in dtn.fit(x, rank=2, model="tt").factors]
        [(1, 3, 2), (2, 3, 2), (2, 2, 1)]
        """
        return self.cores


class TensorTrain(_Chain, kind="tt"):
    """`cores[n]` is (rank before, size of mode n, rank after); the first and last ranks are 1.

    >>> dtn.TensorTrain([np.ones((1, 4, 2)), np.ones((2, 5, 3)), np.ones((3, 6, 1))])
    <dtn.TensorTrain of (mode1=4, mode2=5, mode3=6), rank (2, 3)>
    """


class TensorRing(_Chain, kind="tr"):
    """`cores[n]` is (rank before, size of mode n, rank after); the last rank equals the first.

    >>> dtn.TensorRing([np.ones((3, 4, 2)), np.ones((2, 5, 3))], modes=["row", "column"])
    <dtn.TensorRing of (row=4, column=5), rank (2, 3)>
    """


class PITF(Model, kind="pitf"):
    """The sum, over pairs of modes a < b, of `factors[a, b][i_a] @ factors[b, a][i_b]`.

    >>> pairs = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]
    >>> pitf = dtn.PITF({pair: np.ones((4, 2)) for pair in pairs})
    >>> pitf.predict([[0, 0, 0]])  # three pairs of modes, each of rank 2
    array([6.])
    """

    def __init__(
        self, factors: Mapping[tuple[int, int], Any], *, modes: Names = None, labels: GivenLabels = None
    ) -> None:
        order = isqrt(len(factors)) + 1
        pairs = list(permutations(range(order), 2))
        if not isinstance(factors, Mapping) or order < 2 or set(factors) != set(pairs):
            raise InputError(
                "PITF needs a dict with a factor for each ordered pair of modes: (0, 1), (1, 0), ..."
            )
        arrays = {pair: checked(factors[pair], f"factor {pair}", 2) for pair in pairs}
        rank, sizes = arrays[0, 1].shape[1], {a: len(array) for (a, _), array in arrays.items()}
        columns = pitf_columns(order, rank)
        wide = [np.ones((sizes[mode], rank * len(columns))) for mode in range(order)]
        for (a, b), array in arrays.items():
            if array.shape != (sizes[a], rank):
                raise InputError(f"factor {(a, b)} must have the shape {(sizes[a], rank)}, not {array.shape}")
            wide[a][:, columns[min(a, b), max(a, b)]] = array
        super().__init__(_weighted("pitf", None, wide, modes, labels))

    @property
    def rank(self) -> int:
        """The number of columns in each factor.

        >>> dtn.PITF({(0, 1): np.ones((4, 2)), (1, 0): np.ones((5, 2))}).rank
        2
        """
        return len(self.factorization.cores[-1].values) // comb(len(self.shape), 2)

    @property
    def factors(self) -> dict[tuple[int, int], Array]:
        """`factors[a, b]` is mode a's factor for its pair with mode b. Every process makes this call.

        >>> dtn.fit(x, rank=1, model="pitf").factors[2, 0].shape
        (2, 1)
        """
        *wide, weights = super().cores
        factors = {}
        for (a, b), columns in pitf_columns(len(wide), self.rank).items():
            factors[a, b], factors[b, a] = wide[a][:, columns] * weights[columns], wide[b][:, columns].copy()
        return dict(sorted(factors.items()))

    @property
    def cores(self) -> list[Array]:
        """The factors of the pairs (0, 1), (0, 2), ..., (1, 0), ...

        >>> [len(core) for core in dtn.fit(x, rank=1, model="pitf").cores]
        [3, 3, 3, 3, 2, 2]
        """
        return list(self.factors.values())


class Network(_Unpacking, kind="network"):
    """Any network: an einsum expression, such as "ia,ajb,bk->ijk", and an array for each of its terms.

    >>> dtn.Network("ia,ajb,bk->ijk", [np.ones((4, 2)), np.ones((2, 5, 3)), np.ones((3, 6))]).shape
    (4, 5, 6)
    """

    def __init__(
        self, expression: str, cores: Any, *, modes: Names = None, labels: GivenLabels = None
    ) -> None:
        terms, output = parse(expression)
        arrays = {f"core {number}": core for number, core in enumerate(cores)}
        if len(arrays) != len(terms):
            raise InputError(f"{expression!r} has {len(terms)} cores, but {len(arrays)} were given")
        super().__init__(assemble("network", terms, output, arrays, modes, labels))


def wrap(factorization: Factorization) -> Model:
    """The public model of a factorization's kind. Nothing is copied or checked."""
    return Model._of_kind(factorization)


def load(path: PathLike, comm: Any = None, *, verify: bool = False) -> Model:
    """Open a saved model. Large arrays stay on disk, and are read as they are used.

    The model is local, unless it is given a `comm`; then every process makes this call, and takes a
    range of the rows. Whatever is read is checked against its checksums. With `verify`, or on several
    processes, the whole file is checked at once.

    >>> model.save("sales.h5")
    >>> dtn.load("sales.h5")
    <dtn.CP of (shop=3, item=3, month=2), rank 2, fit 1.0000>
    """
    from dtn.storage.factorizations import read_factorization
    from dtn.storage.hdf5 import reading

    group = local() if comm is None else group_of(comm)
    with group.agreed(), reading(path, "model", verify) as root:
        factorization = read_factorization(root, group)
    return wrap(factorization)
