"""The search for a ridge and a stopping point, from held-out errors alone. It holds only plain numbers.

A trial sweeps under one multiplier of the ridge until the error stalls. An attempt halves the multiplier
from trial to trial, until the error clearly rises. While the best model overfits, more attempts are made.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtn.fitting.schedule import Schedule

STALL = 1e-3  # a smaller relative gain in the held-out error is none
PATIENCE = 2  # such sweeps in a row end a trial
WORSE = 1.002  # a trial fails if it ends this far above its attempt's least error
FAILURES = 2  # in a row end an attempt
NOISY = 1.02  # such a rise ends the first attempt at once, so that a short run reaches the second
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
    attempt: int = 0
    trial: int = 0
    age: int = 0  # sweeps in this trial
    scale: float = 1.0  # of the attempt's multiplier
    step: float = 0.5
    stalls: int = 0
    failures: int = 0
    trial_least: float | None = None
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

    def judge(self, error: float, overfit: float) -> bool:
        """Take in a held-out error, and its ratio to the fitted one. Returns whether to keep this model."""
        self.age, self.noise = self.age + 1, min(error, self.noise or error)
        stall = 10 * STALL if overfit > 2 else STALL
        self.stalls = self.stalls + 1 if error > (1 - stall) * (self.trial_least or 2 * error) else 0
        self.trial_least = min(error, self.trial_least or error)
        # A trial's first sweeps say little about its ridge. In the very first trial they are stand-ins.
        counts = self.age > PATIENCE or not self.may_vary
        stand_in = self.may_vary and not self.attempt and not self.trial and self.age <= PATIENCE + 1
        keep = stand_in or (counts and (self.held_out_error is None or error < self.held_out_error))
        if keep:
            self.held_out_error, self.best = error, self.setting
            self.sweeps_left = (LAST_SWEEPS if self.may_vary else 1) if overfit > 1.05 else None
        if counts and (self.attempt_least is None or error < self.attempt_least):
            self.attempt_least, self.first_is_best = error, not self.trial
        if self.stalls >= PATIENCE:
            self._next_trial(error)
        return keep

    def _next_trial(self, error: float) -> None:
        least = self.attempt_least or error
        self.failures = self.failures + 1 if error > WORSE * least else 0
        if self.step > 1:
            ended = error > (1 - STALL) * least and self.trial_least != least
        else:
            ended = self.failures >= FAILURES or self.setting[0] < LEAST_MULTIPLIER
            may_rise = self.setting[1] == STIFF.stiffness or len(self.plan) == 1
            if self.failures >= FAILURES and self.first_is_best and may_rise:
                ended, self.scale, self.step = False, 1.0, 2.0
        if not self.attempt and len(self.plan) > 1 and error > NOISY * (self.noise or error):
            ended = True
        self.trial, self.age, self.stalls, self.trial_least = self.trial + 1, 0, 0, None
        self.scale *= self.step
        if ended or not self.may_vary:
            self.attempt, self.trial, self.scale, self.step = self.attempt + 1, 0, 1.0, 0.5
            self.failures, self.attempt_least, self.noise = 0, None, None
            self.searching = self.attempt < len(self.plan) and self.sweeps_left is not None

    @property
    def unfinished(self) -> bool:
        return self.searching and self.best is not None
