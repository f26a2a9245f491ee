"""Sampled sweeps throughout."""

import math
from dataclasses import dataclass
from typing import ClassVar

from dtn.fitting.schedules.exact import Schedule, Verdict, least_gain
from dtn.fitting.stage import Progress, Stage

PATIENCE = 3  # checks with no gain that end the fit


def has_stalled(gain: float, fit: float, share: float) -> bool:
    """Whether a gain is below this share of both the fit and the error that is left."""
    return gain < share * min(abs(fit), 1 - fit)


@dataclass
class Sampled(Schedule):
    """The sample count doubles, up to `most_samples`, when progress stalls. `fit` is the best so far."""

    samples: int = 0
    most_samples: int = 0
    readable: bool = True  # whether the tensor can be read whole, for an exact fit
    check_every: int = 1
    stalls: int = 0
    always_samples: ClassVar[bool] = True

    def stage(self, sweep: int, left: int) -> Stage:
        due = sweep % self.check_every == 0 or not left
        check = ("exact" if self.readable else "estimate") if due else None
        return Stage(self.samples, self.dtype, self.penalty, check=check)

    def observe(self, progress: Progress, tol: float) -> Verdict:
        fit = progress.fit
        assert fit is not None
        best = -math.inf if self.fit is None else self.fit
        gain = (fit - best) / self.check_every
        self.fit = max(fit, best)
        if has_stalled(gain, fit, 0.002):
            self.samples = min(2 * self.samples, self.most_samples)
        self.stalls = self.stalls + 1 if tol and gain < least_gain(fit, tol) else 0
        return Verdict(self.stalls >= PATIENCE, keep=fit > best)
