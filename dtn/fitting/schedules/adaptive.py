"""The schedule of `auto`: sampled sweeps while they are cheap, and then exact ones that overshoot."""

import math
from dataclasses import dataclass

from dtn.fitting.schedules.exact import Schedule, Verdict
from dtn.fitting.schedules.exchange import exchange_component
from dtn.fitting.schedules.sampled import has_stalled
from dtn.fitting.stage import Progress, Stage

WINDOW = 4  # sampled sweeps over which progress is judged, since one alone is noise
EXCHANGE_EVERY = 10  # exact sweeps


@dataclass
class Adaptive(Schedule):
    """The sweeps are in `dtype` while its rounding does not hide their gain, and then in `final_dtype`."""

    final_dtype: str = "float64"
    samples: int | None = None  # None: the exact sweeps have begun
    opening: bool = False  # an exact sweep comes first, which finds patterns too local for samples to hit
    relaxation: float = 0.0
    rough: bool = False  # the last sweep was sampled, or not in the final type
    exchanges: bool = False  # whether components may be replaced
    waited: int = 0  # sweeps since the samples last grew, or since the last try at an exchange

    def stage(self, sweep: int, left: int) -> Stage:
        # It takes two exact sweeps to reach the rows that samples missed.
        if left < 2 and (sweep > 1 or not left):
            self.samples = None
            self.opening = False
        if not left:
            self.dtype = self.final_dtype
        self.rough = self.samples is not None or self.dtype != self.final_dtype
        if self.samples is not None and not self.opening:
            return Stage(self.samples, self.dtype, self.penalty, check="estimate", by_inclusion=True)
        if self.exchanges and self.waited >= EXCHANGE_EVERY and left > 2:
            self.waited = 0
            return Stage(None, self.dtype, self.penalty, moves=(exchange_component,))
        return Stage(None, self.dtype, self.penalty, self.relaxation if left else 0.0)

    def _observe_sampled(self, samples: int, fit: float, cost: float) -> None:
        self.waited += 1
        stalled = self.waited % WINDOW == 0 and has_stalled(self._gain(fit), fit, 0.015)
        if cost > 0.5 or (stalled and cost > 0.12):
            self.samples = self.fit = None
            self.waited = 0
        elif stalled:
            self.samples = 3 * samples

    def observe(self, progress: Progress, tol: float) -> Verdict:
        fit = progress.fit
        assert fit is not None
        if self.samples is not None:
            if not self.opening:
                self._observe_sampled(self.samples, fit, progress.cost)
            self.opening = False
            return Verdict()
        before = self.fit
        converged = super().observe(progress, tol).converged
        gain = math.inf if before is None else fit - before
        # A fast fall in the error is slowed by overshooting; a slow one is sped up.
        fast = before is not None and 1 - fit < 0.6 * (1 - before)
        self.relaxation = 0.0 if fast or gain < 0 else min(0.85, max(0.45, 1.12 * self.relaxation))
        # Near a perfect fit, or with little gain, float32's rounding is all that is left to see.
        if converged or fit > 0.98 or gain < 1e-5 * fit:
            self.dtype = self.final_dtype
        untried = self.exchanges and self.waited > 0  # a fit has converged only if an exchange cannot help
        self.waited = EXCHANGE_EVERY if converged else self.waited + 1
        return Verdict(converged and not self.rough and not untried)

    @property
    def unfinished(self) -> bool:
        return self.rough
