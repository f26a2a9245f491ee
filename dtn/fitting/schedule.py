"""What each sweep is, and when the fit has converged. Choices follow from counts and fits, never a clock.

A schedule holds only plain numbers, so that a checkpoint can store it.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

CHECK_EVERY = 5, 25  # the fewest and most sampled sweeps between two exact fits, which cost a pass each
WINDOW = 4  # sampled sweeps over which `auto` judges progress, since one alone is noise
EXCHANGE_EVERY = 10  # exact sweeps
PATIENCE = 3  # checks with no gain that end a sampled fit


class Stage(NamedTuple):
    samples: int | None  # None: exact
    dtype: str
    relaxation: float = 0.0  # how far to go past each solution, as a share of the step to it
    check: str | None = "exact"  # how the fit is found afterwards: "exact", "estimate" or not at all
    by_inclusion: bool = False  # see `sketch`
    exchange: bool = False  # first try to replace a component of CP


@dataclass
class Schedule:
    """Plain exact sweeps."""

    dtype: str = "float64"
    fit: float | None = None
    keeps_best: ClassVar[bool] = False  # whether the fit can fall, so that the best model must be kept

    def stage(self, sweep: int, left: int) -> Stage:
        """Sweep number `sweep`, from 1, after which at most `left` more may run."""
        return Stage(None, self.dtype)

    def _gain(self, fit: float) -> float:
        gain, self.fit = math.inf if self.fit is None else fit - self.fit, fit
        return gain

    def observe(self, fit: float, tol: float, cost: float) -> bool:
        """Take in a sweep's fit, and its cost over an exact sweep's. Returns whether it has converged."""
        # A fit near zero gains little in absolute terms long before it has converged.
        return abs(self._gain(fit)) < tol * min(1, max(10 * abs(fit), 1e-9))

    @property
    def unfinished(self) -> bool:
        """Whether a stop now calls for one more sweep, with none `left`."""
        return False


def _stalled(gain: float, fit: float, share: float) -> bool:
    return gain < share * min(abs(fit), 1 - fit)


@dataclass
class Sampled(Schedule):
    """Sampled sweeps throughout. The sample count doubles, up to `most`, when progress stalls."""

    samples: int = 0
    most: int = 0
    readable: bool = True
    check_every: int = 1
    stalls: int = 0
    keeps_best: ClassVar[bool] = True

    def stage(self, sweep: int, left: int) -> Stage:
        due = sweep % self.check_every == 0 or not left
        return Stage(
            self.samples, self.dtype, check=("exact" if self.readable else "estimate") if due else None
        )

    def observe(self, fit: float, tol: float, cost: float) -> bool:
        best = -math.inf if self.fit is None else self.fit
        gain, self.fit = (fit - best) / self.check_every, max(fit, best)
        if _stalled(gain, fit, 0.002):
            self.samples = min(2 * self.samples, self.most)
        self.stalls = self.stalls + 1 if tol and gain < tol * min(1, max(10 * abs(fit), 1e-9)) else 0
        return self.stalls >= PATIENCE


@dataclass
class Adaptive(Schedule):
    """Sampled sweeps while they are cheap, then exact ones in `dtype`, then in `final_dtype`."""

    final_dtype: str = "float64"
    samples: int | None = None
    opening: bool = False  # an exact sweep comes first, which finds patterns too local for samples to hit
    relaxation: float | None = 0.0  # None: the update cannot be relaxed
    rough: bool = False  # the last sweep was sampled, or not in the final type
    exchanges: bool = False  # whether components may be replaced
    waited: int = 0  # sweeps since the samples last grew, or since the last try at an exchange

    def stage(self, sweep: int, left: int) -> Stage:
        if left < 2 and (
            sweep > 1 or not left
        ):  # it takes two exact sweeps to reach the rows that samples missed
            self.samples, self.opening = None, False
        self.dtype = self.dtype if left else self.final_dtype
        self.rough = self.samples is not None or self.dtype != self.final_dtype
        if self.samples is not None and not self.opening:
            return Stage(self.samples, self.dtype, check="estimate", by_inclusion=True)
        exchange = self.exchanges and self.waited >= EXCHANGE_EVERY and left > 2
        self.waited = 0 if exchange else self.waited
        return Stage(
            None, self.dtype, self.relaxation or 0.0 if left and not exchange else 0.0, exchange=exchange
        )

    def _observe_sampled(self, samples: int, fit: float, cost: float) -> None:
        self.waited += 1
        stalled = self.waited % WINDOW == 0 and _stalled(self._gain(fit), fit, 0.015)
        if cost > 0.5 or (stalled and cost > 0.12):
            self.samples, self.fit, self.waited = None, None, 0
        elif stalled:
            self.samples = 3 * samples

    def observe(self, fit: float, tol: float, cost: float) -> bool:
        if self.samples is not None:
            if not self.opening:
                self._observe_sampled(self.samples, fit, cost)
            self.opening = False
            return False
        before, converged = self.fit, super().observe(fit, tol, cost)
        gain = math.inf if before is None else fit - before
        if self.relaxation is not None:
            # A fast fall in the error is slowed by overshooting; a slow one is sped up.
            fast = before is not None and 1 - fit < 0.6 * (1 - before)
            self.relaxation = 0.0 if fast or gain < 0 else min(0.85, max(0.45, 1.12 * self.relaxation))
        # Near a perfect fit, or with little gain, float32's rounding is all that is left to see.
        if self.dtype != self.final_dtype and (converged or fit > 0.98 or gain < 1e-5 * fit):
            self.dtype = self.final_dtype
        untried = self.exchanges and self.waited > 0  # a fit has converged only if an exchange cannot help
        self.waited = EXCHANGE_EVERY if converged else self.waited + 1
        return converged and not self.rough and not untried

    @property
    def unfinished(self) -> bool:
        return self.rough
