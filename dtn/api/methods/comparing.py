"""Which parts of the data are alike, and which stand out."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dtn.api import labelled
from dtn.api.base import Mode, ModelBase, Ranked
from dtn.arrays import Array
from dtn.networks.explained import explained_in_mode
from dtn.networks.factorization import Record
from dtn.tensors.lookup import key_positions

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
        self,
        query: Mapping[Any, Any],
        top: int = 10,
        measure: str | None = None,
        same: Sequence[Mode] = (),
        *,
        data: Any = None,
        shortlist: int | None = None,
    ) -> Ranked:
        """The substructures most like {mode: label, ...}, with the query's own label in the modes `same`.

        The scores are the model's, and a warning says so if it hardly explains the query. With `data`, the
        scores are that tensor's own, and the model only proposes `shortlist` candidates; by default as many
        as is cheap, which is often all. Every process makes this call.

        >>> [(key, round(score, 2)) for key, score in model.similar({"shop": "north"})]
        [({'shop': 'south'}, 0.89), ({'shop': 'beach'}, 0.45)]
        >>> [(key, round(score, 2)) for key, score in model.similar({"shop": "north"}, top=1, data=x)]
        [({'shop': 'south'}, 0.89)]
        """
        from dtn.similarity.neighbours import neighbours

        positions = key_positions(self.factorization, labelled.binned(self.factorization, query))
        found = neighbours(
            self.similarity(*sorted(positions)), positions, top, measure, same, data, shortlist
        )
        return [(row.key, row.score) for row in found]

    def explained(self, mode: Mode) -> Array:
        """For each position of a mode, 1 - ‖slice - model‖² / ‖slice‖² at the time of the fit.

        It is NaN for an empty slice. Every process makes this call.

        >>> model.explained("shop").round(3)
        array([1., 1., 1.])
        """
        return explained_in_mode(self.factorization, self.factorization.mode_number(mode))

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
