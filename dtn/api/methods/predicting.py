"""A model's values at given places, and the labels at which they are largest."""

from collections.abc import Mapping
from typing import Any

from dtn.api import labelled
from dtn.api.base import Mode, ModelBase, Ranked
from dtn.arrays import Array
from dtn.networks.factorization import Record


class Predicting(ModelBase):
    def predict(self, coords: Any, *, unknown: str = "error") -> Array:
        """The values at (count, order) positions, or at labels: {mode: labels}, or a table with the modes.

        An unknown label is refused; with `unknown="empty"` its value is NaN.
        Every process makes this call, and may pass different coordinates.

        >>> model.predict({"shop": ["north", "south"], "item": "tea", "month": "Jan"}).round(2)
        array([4., 6.])
        >>> model.predict([[0, 0, 1]]).round(2)  # beach, ice, Jul
        array([6.])
        """
        with self._threads():
            return labelled.predict(self.factorization, coords, unknown)

    def recommend(self, query: Mapping[Any, Any], mode: Mode, top: int = 10, *, seen: Any = None) -> Ranked:
        """The labels of `mode` with the largest values at {mode: label}, averaged over the other modes.

        Labels at which the tensor `seen` has an entry for the query are left out.
        Every process makes this call.

        >>> best = model.recommend({"shop": "beach", "month": "Jul"}, "item", top=2)
        >>> [(key["item"], round(value, 2)) for key, value in best]
        [('ice', 6.0), ('tea', 3.0)]
        """
        from dtn.analysis.recommendations import recommend

        seen = None if seen is None else self._tensor(seen)
        with self._threads():
            return recommend(self.factorization, labelled.binned(self.factorization, query), mode, top, seen)

    def evaluate(self, x: Any, mode: Mode | None = None, top: int = 10, seen: Any = None) -> Record:
        """How well the model does on the held-out tensor x, with the same figures under `baseline`.

        With a mode, or for a softmax model, x's positive entries are the labels to find: `recall`,
        `precision` and `ndcg` score the first `top`, and `mrr` is the mean reciprocal rank. Labels that the
        tensor `seen` has for a query are left out, and the baseline ranks by popularity in `seen`.
        Otherwise `rmse` scores the values, beside offsets alone. Every process makes this call.

        >>> found = model.evaluate(x, "item", top=2)
        >>> round(found.recall, 2), round(found.baseline.recall, 2)
        (1.0, 0.75)
        >>> round(model.evaluate(x).rmse, 3)
        0.0
        """
        from dtn.analysis.evaluation import evaluate

        x, seen = self._tensor(x), None if seen is None else self._tensor(seen)
        with self._threads():
            return evaluate(self.factorization, x, mode, top, seen)
