"""The squared error over every entry, zeros included. Every process makes every call."""

from dtn.fitting.objectives.base import Objective
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.entries import SampledEntries
from dtn.fitting.problems.shared import SampledFibers, SharedGram
from dtn.fitting.schedules.choice import schedule_for
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.stage import Progress, Stage
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.sampling.sketch import Sketch


class Squared(Objective):
    moves_rows = True

    def schedule(self, network: Network) -> Schedule:
        return schedule_for(self.source, network, self.family, self.roles, self.options)

    def keeps_gauge(self, stage: Stage) -> bool:
        return not (stage.penalty.ridge or self.roles.nonnegative)

    def balance(self, model: Factorization, stage: Stage) -> None:
        if stage.penalty.ridge or self.roles.nonnegative:
            super().balance(model, stage)

    def problem(self, model: Factorization, core: int, stage: Stage, sketch: Sketch | None) -> Problem:
        if sketch is None:
            return SharedGram(self.source, model, core, stage)
        kind = SampledFibers if model.network.modes(core) else SampledEntries
        return kind(self.source, model, core, stage, sketch)

    def measure(self, model: Factorization, stage: Stage, last: Problem | None = None) -> Progress:
        if stage.check != "exact":
            return Progress(self.source.estimate_fit(model, self.probe) if stage.check else None)
        fit = last.fit() if last else None
        return Progress(self.source.fit(model) if fit is None else fit, stage.dtype == "float64")
