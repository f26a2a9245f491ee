"""A model's values at given places, and the labels at which they are largest."""

from collections.abc import Mapping
from typing import Any

from dtn.api import labelled
from dtn.api.base import Mode, ModelBase, Ranked
from dtn.arrays import Array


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
