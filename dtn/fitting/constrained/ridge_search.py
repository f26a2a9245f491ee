"""The search for a ridge and a stopping point, from held-out errors alone. It holds only plain numbers.

A trial sweeps under one multiplier of the ridge until the error stalls. An attempt halves the multiplier
from trial to trial, until the error clearly rises. Later attempts have other starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtn.fitting.schedule import Schedule

STALL = 1e-3  # a smaller relative gain in the held-out error is none
PATIENCE = 2  # such sweeps in a row end a trial
WORSE = 1.002  # a trial fails if it ends this far above its attempt's least error
FAILURES = 2  # in a row end an attempt
SWIFT = 0.03  # a sweep that lowers the fitted error by this share has not stalled
BEHIND = 1.1  # a stiff attempt this far above the best error is given up
OVERFIT = 1.05  # the held-out error over the fitted one
EXACT = 0.01  # of the values' spread: a smaller error calls for no other attempt
FEW_SWEEPS = 40  # after more, only overfitting calls for another attempt
LEAST_MULTIPLIER = 0.1
LAST_SWEEPS = 3  # over all the entries, where more could overfit


class Attempt(NamedTuple):
    multiplier: float  # of its first trial
    stiffness: float  # how hard the anchors are drawn to their means


# Loose anchors find structure in every mode; stiff ones suit noisy data whose short modes matter little.
LOOSE, STIFF = Attempt(1.0, 1.0), Attempt(8.0, 100.0)


@dataclass
class RidgeSearch(Schedule):
    plan: Sequence[Attempt] = (STIFF,)
    may_vary: bool = True  # False: the user gave the ridge
    searching: bool = True
    noise: float | None = None  # the least error of this attempt, or that of its start
    # Where the search is.
    sweeps: int = 0
    attempt: int = 0
    trial: int = 0
    age: int = 0  # sweeps in this trial
    scale: float = 1.0  # of the attempt's multiplier
    step: float = 0.5
    stalls: int = 0
    failures: int = 0
    residual: float = 0.0
    trial_least: float | None = None
    before_trial: float = 0.0  # the attempt's least error then
    attempt_least: float | None = None
    first_is_best: bool = True  # of this attempt's trials
    # The best model so far.
    held_out_error: float | None = None
    best: tuple[float, float] | None = None  # its multiplier and stiffness
    sweeps_left: int | None = None  # once the search is over; None: until the fit converges

    @property
    def setting(self) -> tuple[float, float]:
        """The multiplier and the stiffness to sweep with."""
        multiplier, stiffness = self.plan[min(self.attempt, len(self.plan) - 1)]
        return self.best if self.best and not self.searching else (multiplier * self.scale, stiffness)

    def judge(self, error: float, residual: float, spread: float) -> bool:
        """From the held-out and fitted errors and the values' spread: whether to keep this model."""
        self.sweeps, self.age, self.noise = self.sweeps + 1, self.age + 1, min(error, self.noise or error)
        gained = error < (1 - STALL) * (self.trial_least or 2 * error)
        # On the way out of a poor minimum, the held-out error can rise for a while.
        moving = self.age > PATIENCE and residual < (1 - SWIFT) * self.residual
        self.stalls, self.residual = 0 if gained else self.stalls + (not moving), residual
        self.trial_least = min(error, self.trial_least or error)
        # A trial's first sweeps say little about its ridge. In the very first trial they are stand-ins.
        counts = self.age > PATIENCE or not self.may_vary
        stand_in = self.may_vary and self.sweeps <= PATIENCE + 1
        keep = stand_in or (counts and (self.held_out_error is None or error < self.held_out_error))
        if keep:
            self.held_out_error, self.best = error, self.setting
            overfits = error > max(OVERFIT * residual, EXACT * spread)
            self.sweeps_left = (LAST_SWEEPS if self.may_vary else 1) if overfits else None
        if counts and (self.attempt_least is None or error < self.attempt_least):
            self.attempt_least, self.first_is_best = error, not self.trial
        behind = self.attempt and counts and self._is_stiff and error > BEHIND * (self.held_out_error or 0)
        if behind or (self.stalls >= PATIENCE and not self._next_trial(error, spread)):
            self._next_attempt(spread)
        return keep

    @property
    def _is_stiff(self) -> bool:
        return self.setting[1] == STIFF.stiffness

    def _next_trial(self, error: float, spread: float) -> bool:
        """Returns whether this attempt has one."""
        least, before = self.attempt_least or error, self.before_trial
        self.failures = self.failures + 1 if error > WORSE * least else 0
        if self.step > 1:
            goes_on = least < (1 - STALL) * before
        elif self.failures < FAILURES:
            goes_on = self.setting[0] >= LEAST_MULTIPLIER
        elif goes_on := self.first_is_best and (self._is_stiff or len(self.plan) == 1):
            self.scale, self.step = 1.0, 2.0
        self.trial, self.age, self.stalls, self.trial_least = self.trial + 1, 0, 0, None
        self.scale, self.before_trial = self.scale * self.step, least
        # On noise the first attempt ends at once, so that a short run reaches the second.
        noisy = not self.attempt and len(self.plan) > 1 and error > max(1.02 * (self.noise or 0), spread / 2)
        return goes_on and self.may_vary and not noisy

    def _next_attempt(self, spread: float) -> None:
        assert self.best is not None and self.held_out_error is not None
        self.attempt, self.trial, self.age, self.scale, self.step = self.attempt + 1, 0, 0, 1.0, 0.5
        self.stalls, self.failures, self.trial_least, self.attempt_least, self.noise = 0, 0, None, None, None
        attempts = min(len(self.plan), 3) if self.best[1] == STIFF.stiffness else len(self.plan)
        worthwhile = self.sweeps_left is not None or self.sweeps < FEW_SWEEPS
        self.searching = self.attempt < attempts and worthwhile and self.held_out_error > EXACT * spread

    @property
    def unfinished(self) -> bool:
        return self.searching and self.best is not None
