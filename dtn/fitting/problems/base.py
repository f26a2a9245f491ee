"""What every subproblem has."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from dtn.arrays import Array
from dtn.fitting import cancelling
from dtn.fitting.stage import Stage
from dtn.layouts.source import Source
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization

if TYPE_CHECKING:
    from dtn.fitting.constraints import Unconstrained


class Problem(ABC):
    """Improving one core, with the others held. Every process makes every call."""

    def __init__(self, source: Source, model: Factorization, core: int, stage: Stage) -> None:
        self.source, self.model, self.core, self.stage = source, model, core, stage
        self.design = Design.of(model, core)
        self.modes = model.network.modes(core)

    @abstractmethod
    def solve(self, constraint: "Unconstrained", last: bool) -> Core:
        """The new core. After the `last` solve of a sweep, the fit will be asked for."""

    def fit(self) -> float | None:
        """The fit of the model with the new core, if the solve has shown it."""
        return None

    def cancelling_ridges(self) -> Array | float:
        """For each column of the core, the ridge that keeps its component from cancelling the others."""
        if not (weight := self.stage.penalty.cancelling):
            return 0.0
        grams = [core.gram(self.model.group, self.design.width) for core in self.model.cores]
        return cancelling.column_ridges(grams, self.core, weight)

    def as_core(self, positions: Array | None, rows: Array) -> Core:
        return Core.from_padded(rows, self.model.network.bond_shape(self.design.bonds), positions)
