"""Which parts of the data are alike, and which stand out."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dtn.api import labelled
from dtn.api.base import Mode, ModelBase, Ranked
from dtn.networks.factorization import Record

if TYPE_CHECKING:
    from dtn.similarity.queries import Similarity


class Comparing(ModelBase):
    # The last comparison is kept, since queries tend to fix the same modes.
    _prepared: "Similarity | None" = None

    def similarity(self, *modes: Mode) -> "Similarity":
        """Prepare to compare the substructures that have these modes fixed. Every process makes this call.

        >>> shops = model.similarity("shop")
        >>> shops.pairs([1], [2]).round(2)  # north and south
        array([0.89])
        """
        from dtn.similarity.queries import Similarity

        if not self._prepared or self._prepared.numbers != tuple(map(self.factorization.mode_number, modes)):
            self._prepared = Similarity(self.factorization, modes)
        return self._prepared

    def similar(
        self, query: Mapping[Any, Any], top: int = 10, measure: str | None = None, same: Sequence[Mode] = ()
    ) -> Ranked:
        """The substructures most like {mode: label, ...}, with the query's own label in the modes `same`.

        Every process makes this call.

        >>> [(key, round(score, 2)) for key, score in model.similar({"shop": "north"})]
        [({'shop': 'south'}, 0.89), ({'shop': 'beach'}, 0.45)]
        """
        from dtn.similarity.queries import similar

        query = labelled.binned(self.factorization, query)
        return similar(self.factorization, query, top, measure, same, self.similarity)

    def anomalies(
        self, x: Any, mode: Mode | None = None, top: int = 10, *, by: str | None = None
    ) -> list[Record]:
        """The slices of `mode` that stand out in x or, without a mode, the entries that the model misses.

        Each has a `key` of labels, the `score` that it is ranked by, its `data`, `model` and `residual`
        (norms, for a slice), and the `relative` residual. Every process makes this call.

        by: "absolute" or "relative" for the residual; "isolation" for a slice's distance from those most
        like it; "both" for either. The default is "both" for slices, and "absolute" for entries.

        >>> traffic = np.random.default_rng(0).poisson(50, (6, 5, 40))
        >>> traffic[:, :, 17] = 0
        >>> model = dtn.fit(traffic, rank=1)
        >>> model.anomalies(traffic, mode=2)[0].key
        {'mode3': '17'}
        """
        from dtn.analysis.anomalies import anomalies

        return anomalies(self.factorization, self._tensor(x), mode, top, by)
