"""A model set against data that it need not have been fitted to."""

from typing import Any, Self

from dtn.api.base import Mode, ModelBase
from dtn.networks.alignment import aligned, counted_entries, on_group
from dtn.parallel import threads


class NewData(ModelBase):
    def score(self, x: Any) -> float:
        """The fit, 1 - ‖x - model‖ / ‖x‖, over x's own labels. Every process makes this call.

        For a model fitted with `missing=True`, only the known entries of x count.

        >>> round(model.score(2 * x.to_dense()), 2)
        0.5
        """
        from dtn.fitting.scoring import score

        x = counted_entries(self.factorization, self._tensor(x))
        with threads.using(x.group.cores):
            return score(aligned(self.factorization, x), x)[0]

    def project(self, x: Any, mode: Mode) -> Self:
        """A new model, extended by x's new labels in one mode, the rest held fixed.

        Every process makes this call.

        >>> _ = Path("new.csv").write_text("shop,item,month,sold\\nhill,tea,Jan,8\\nhill,soup,Jan,4")
        >>> grown = model.project(dtn.read("new.csv", value="sold"), "shop")
        >>> grown.similar({"shop": "hill"}, top=1)[0][0]
        {'shop': 'south'}
        """
        from dtn.fitting.projection import project

        x, number = self._tensor(x), self.factorization.mode_number(mode)
        with threads.using(x.group.cores):
            return self._around(project(on_group(self.factorization, x.group), x, number))
