"""Multiplicative sweeps, which converge on the deviance and overshoot for as long as that falls."""

import math
from dataclasses import dataclass

from dtn.fitting.schedules.exact import Schedule, Verdict
from dtn.fitting.stage import Progress, Stage

MOST_RELAXATION = 0.9


@dataclass
class Likelihood(Schedule):
    deviance: float | None = None
    relaxation: float = 0.0

    def stage(self, sweep: int, left: int) -> Stage:
        return Stage(penalty=self.penalty, relaxation=self.relaxation if left else 0.0)

    def observe(self, progress: Progress, tol: float) -> Verdict:
        assert progress.deviance is not None
        gain = math.inf if self.deviance is None else self.deviance - progress.deviance
        self.deviance = progress.deviance
        self.relaxation = min(MOST_RELAXATION, self.relaxation + 0.3) if gain > 0 else 0.0
        return Verdict(abs(gain) < tol * self.deviance or (bool(tol) and self.deviance == 0))
