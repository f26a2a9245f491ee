"""The schedule of `auto`: sampled sweeps while they are cheap, and then exact ones that overshoot."""

import math
from dataclasses import dataclass

from dtn.fitting import cancelling
from dtn.fitting.schedules.escaping import Escaping
from dtn.fitting.schedules.exact import Verdict, least_gain
from dtn.fitting.schedules.exchange import Exchange
from dtn.fitting.schedules.sampled import has_stalled
from dtn.fitting.stage import Progress, Stage

WINDOW = 4  # sampled sweeps over which progress is judged, since one alone is noise
WORTH_REPEATING = 100  # least gains, that an exchange of many components must make
LOOSE_FIT = 0.9  # below it, the rounding of float32 is nothing beside the error


@dataclass
class Adaptive(Escaping):
    """The sweeps are in `dtype` while its rounding does not hide their gain, and then in `final_dtype`."""

    final_dtype: str = "float64"
    samples: int | None = None  # None: the exact sweeps have begun
    opening: bool = False  # an exact sweep comes first, which finds patterns too local for samples to hit
    relaxation: float = 0.0
    rough: bool = False  # the last sweep was sampled, or not in the final type
    thrifty: bool = False  # the fit is large, so it makes few exchanges, each of many components

    @property
    def is_sampling(self) -> bool:
        return self.samples is not None

    @property
    def may_end_in_float32(self) -> bool:
        return self.thrifty and (self.fit is None or self.fit < LOOSE_FIT)

    @property
    def exchange(self) -> Exchange:
        return Exchange(candidates=16, most=8) if self.thrifty else Exchange()

    def _exchanges_are_spent(self, gain: float, fit: float, tol: float) -> bool:
        """Whether this sweep followed an exchange that gained too little for another to be worth its cost."""
        tried = self.exchanges and not self.waited and not self.in_search
        return self.thrifty and tried and abs(gain) < WORTH_REPEATING * least_gain(fit, tol)

    def stage(self, sweep: int, left: int) -> Stage:
        # It takes two exact sweeps to reach the rows that samples missed.
        if left < 2 and (sweep > 1 or not left):
            self.samples = None
            self.opening = False
        if not left and not self.may_end_in_float32:
            self.dtype = self.final_dtype
        self.rough = self.samples is not None or (
            self.dtype != self.final_dtype and not self.may_end_in_float32
        )
        if self.samples is not None and not self.opening:
            return Stage(self.samples, self.dtype, self.penalty, check="estimate", by_inclusion=True)
        return self._with_escape(
            Stage(None, self.dtype, self.penalty, self.relaxation if left else 0.0), left
        )

    def _observe_sampled(self, samples: int, fit: float, cost: float) -> None:
        self.waited += 1  # while it samples, this counts the sweeps towards a window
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
            self.cancelling = cancelling.weight_for(fit)
            if not self.opening:
                self._observe_sampled(self.samples, fit, progress.cost)
            self.opening = False
            return Verdict()
        before = self.fit
        flat = super().observe(progress, tol).converged
        gain = math.inf if before is None else fit - before
        if self._exchanges_are_spent(gain, fit, tol):
            self.exchanges = False
        # A fast fall in the error is slowed by overshooting; a slow one is sped up.
        fast = before is not None and 1 - fit < 0.6 * (1 - before)
        if fast and self.thrifty:  # there is nothing to escape from
            self.waited = 0
        self.relaxation = 0.0 if fast or gain < 0 else min(0.85, max(0.45, 1.12 * self.relaxation))
        # Near a perfect fit, or with little gain, float32's rounding is all that is left to see.
        if fit > 0.98 or (not self.may_end_in_float32 if flat else gain < 1e-5 * fit):
            self.dtype = self.final_dtype
        verdict = self._verdict(fit, flat, tol)
        return verdict._replace(converged=verdict.converged and not self.rough)

    @property
    def unfinished(self) -> bool:
        return self.rough
