"""What a constrained fit adds to the loop between its sweeps."""

import math
from dataclasses import dataclass

from dtn.errors import InputError
from dtn.fitting.constrained import scales
from dtn.fitting.loop import Loop, State
from dtn.fitting.problems import Problem
from dtn.fitting.schedule import Stage
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization, Record

VANISHED = 1e-30  # a design matrix's squared norm, over the ridge


@dataclass
class SteeredLoop(Loop):
    """Under a ridge, ALS alone moves scale between the cores very slowly; this does it at once."""

    def before_solves(self, state: State) -> None:
        if self.update.ridge or self.update.needs_old_core:
            scales.balance(state.model, self.free, self.update.ones, 1.01 if self.update.ridge else 100)

    def sweep(self, state: State, left: int) -> bool:
        with self.meter.phase("sweeps"):
            self.before_solves(state)
        return super().sweep(state, left)

    def _problem(self, model: Factorization, core: int, stage: Stage, number: int) -> Problem:
        if (ridge := self.update.ridge) and stage.samples is not None:
            squares = math.prod(part.gram_matrix.trace() for part in Design.of(model, core).parts)
            if squares <= VANISHED * ridge:  # no row could be drawn from it
                raise InputError(f"the ridge {ridge:g} has shrunk the model to zero; lower it")
        return super()._problem(model, core, stage, number)

    def cut_short(self, state: State) -> tuple[Factorization, float] | None:
        """A model and its exact fit, if the last one will not do when there is no time for another sweep."""
        return None

    def findings(self, state: State) -> Record:
        """The fields of the run's record that this kind of fit decides."""
        return Record(ridge=self.update.ridge, held_out_error=None, deviance=None)
