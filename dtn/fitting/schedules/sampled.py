"""Sampled sweeps throughout."""

import math
from dataclasses import dataclass
from typing import ClassVar

from dtn.fitting.schedules.exact import Schedule, Verdict, least_gain
from dtn.fitting.stage import Progress, Stage

PATIENCE = 3  # checks with no gain that end the fit
BURN_IN_CHECKS = 4
NOISE_LEFT = 0.01  # solutions are averaged until their noise is about this share of the squared error


def has_stalled(gain: float, fit: float, share: float) -> bool:
    """Whether a gain is below this share of both the fit and the error that is left."""
    return gain < share * min(abs(fit), 1 - fit)


@dataclass
class Sampled(Schedule):
    """When progress stalls, the sample count doubles, up to `most_samples`. `fit` is the best so far.

    A sampled solve adds about unknowns / samples to the squared error, afresh each time. So from the first
    stall on, each solution is averaged with those before it, if `unknowns` is given.
    """

    samples: int = 0
    most_samples: int = 0
    readable: bool = True  # whether the tensor can be read whole, for an exact fit
    check_every: int = 1
    unknowns: int = 0  # in the widest row of a core
    stalls: int = 0
    averaged: int = 0  # solutions in the running average; 0 until the first stall
    always_samples: ClassVar[bool] = True

    @property
    def _check(self) -> str:
        return "exact" if self.readable else "estimate"

    @property
    def _most_averaged(self) -> int:
        """A longer average would remove little more noise, and hold back the fit itself."""
        return 1 + int(self.unknowns / self.samples / NOISE_LEFT)

    @property
    def _interval(self) -> int:
        """Sweeps between two checks. They are frequent while the average waits for a stall."""
        return (
            min(self.check_every, BURN_IN_CHECKS)
            if not self.averaged and self._most_averaged > 1
            else self.check_every
        )

    def start_stage(self) -> Stage:
        return Stage(check=self._check)

    def begin(self, start: Progress) -> bool:
        self.fit = start.fit
        return True

    def stage(self, sweep: int, left: int) -> Stage:
        if self.averaged:
            self.averaged = min(self.averaged + 1, self._most_averaged)
        due = sweep % self._interval == 0 or not left
        relaxation = 1 / max(1, self.averaged) - 1
        return Stage(self.samples, self.dtype, self.penalty, relaxation, self._check if due else None)

    def observe(self, progress: Progress, tol: float) -> Verdict:
        fit = progress.fit
        assert fit is not None
        best = -math.inf if self.fit is None else self.fit
        gain = (fit - best) / self._interval
        self.fit = max(fit, best)
        if has_stalled(gain, fit, 0.002):
            self.samples = min(2 * self.samples, self.most_samples)
            self.averaged = self.averaged or 1
        # An average that is still growing gets better, even while it is behind a good start.
        growing = 0 < self.averaged < self._most_averaged
        flat = tol and gain < least_gain(fit, tol, self.dtype) and not growing
        self.stalls = self.stalls + 1 if flat else 0
        return Verdict(self.stalls >= PATIENCE, keep=fit > best)
