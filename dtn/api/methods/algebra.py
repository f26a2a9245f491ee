"""A model as the tensor that it stands for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from dtn.api import labelled
from dtn.api.base import Mode, ModelBase
from dtn.arrays import Array, real_array
from dtn.errors import InputError
from dtn.networks import algebra, inner, parts, rounding
from dtn.networks.factorization import Factorization


class Algebra(ModelBase):
    __array_ufunc__ = None  # so that `numpy.float64(2) * model` is a model, and not an array of its cores

    def norm(self) -> float:
        """The Frobenius norm, from the cores alone. Every process makes this call.

        >>> round(model.norm(), 2), round(x.norm(), 2)
        (10.72, 10.72)
        """
        with self._threads():
            return rounding.accurate_norm(self.factorization)

    def to_dense(self) -> Array:
        """Every entry; refused if they cannot fit in memory. Every process makes this call.

        >>> dtn.CP(None, [[[1], [2]], [[1], [10]]]).to_dense()
        array([[ 1., 10.],
               [ 2., 20.]])
        """
        with self._threads():
            return self.factorization.to_dense()

    def select(self, labels: Mapping[Any, Any]) -> Any:
        """The model of a part: {mode: a label, or a list of labels}. Every process makes this call.

        A lone label drops its mode. If fewer than two modes are left, the result is an array.

        >>> model.select({"shop": ["south", "north"], "month": "Jan"}).shape
        (2, 3)
        >>> model.select({"shop": "north", "item": "tea"}).round(2)
        array([4., 1.])
        """
        model, chosen, lone = self.factorization, {}, []
        for mode, given in self._by_mode(labels, "labels").items():
            if isinstance(given, str | bytes) or not np.iterable(given):
                lone.append(mode)
                given = [given]
            chosen[mode] = labelled.distinct_positions(model, mode, given)
        with self._threads():
            part = parts.selected(model, chosen)
            return self._model_or_array(parts.summed(part, dict.fromkeys(lone)) if lone else part)

    def sum(
        self, modes: Mode | Sequence[Mode] | None = None, weights: Mapping[Any, Any] | None = None
    ) -> Any:
        """The model of the sum over these modes, by default all. Every process makes this call.

        `weights` is {mode: a number for each position}, as for an integral or a mean.
        If fewer than two modes are left, the result is an array, or a number.

        >>> model.sum(["shop", "item"]).round(2)
        array([15., 12.])
        >>> print(round(model.sum(weights={"month": [0.5, 0.5]}), 2))
        13.5
        """
        model = self.factorization
        if modes is None:
            modes = range(len(model.axes))
        listed = modes if isinstance(modes, Iterable) and not isinstance(modes, str) else [modes]
        summed: dict[int, Array | None] = dict.fromkeys(map(model.mode_number, listed))
        for mode, given in self._by_mode({} if weights is None else weights, "weights").items():
            axis, vector = model.axes[mode], real_array(given, "the weights").astype(np.float64)
            if mode not in summed:
                raise InputError(f"the mode {axis.name!r} has weights, but is not summed over")
            if vector.shape != (axis.size,) or not np.isfinite(vector).all():
                raise InputError(f"the weights of the mode {axis.name!r} must be {axis.size} finite numbers")
            summed[mode] = vector
        with self._threads():
            return self._model_or_array(parts.summed(model, summed))

    def inner(self, other: "Algebra") -> float:
        """The sum of the products of two models' entries. Every process makes this call.

        They may be of different kinds, and are matched by label.

        >>> round(model.inner(model), 2)
        115.0
        """
        if not isinstance(other, ModelBase):
            raise InputError(f"inner needs another dtn model, not a {type(other).__name__}")
        with self._threads():
            return inner.inner(*algebra.on_same_axes(self.factorization, other.factorization))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, ModelBase):
            return NotImplemented
        return self._of_kind(algebra.added(self.factorization, other.factorization))

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, Algebra) else NotImplemented

    def __neg__(self) -> Any:
        return self * -1

    def __mul__(self, factor: Any) -> Any:
        if not isinstance(factor, Real):
            return NotImplemented
        if not math.isfinite(factor):
            raise InputError(f"a model cannot be multiplied by {factor}")
        return self._of_kind(algebra.multiple(self.factorization, float(factor)))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / float(divisor)) if isinstance(divisor, Real) else NotImplemented

    def _by_mode(self, given: Mapping[Any, Any], what: str) -> dict[int, Any]:
        if not isinstance(given, Mapping):
            raise InputError(f"give the {what} as {{mode: {what}}}, not as a {type(given).__name__}")
        numbered = {self.factorization.mode_number(mode): value for mode, value in given.items()}
        if len(numbered) < len(given):
            raise InputError(f"a mode is given twice among {list(given)}")
        return numbered

    def _model_or_array(self, result: Factorization | Array) -> Any:
        return self._of_kind(result) if isinstance(result, Factorization) else result[()]
