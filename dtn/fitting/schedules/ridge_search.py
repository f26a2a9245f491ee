"""The search for a ridge and a stopping point, from the error on held-out entries.

The ridge is a multiplier times what a Gaussian prior would give: the noise's variance, taken from the
held-out error, over the variance of a core's entries. So it fades as the error does.

A trial sweeps under one multiplier until the error stalls. An attempt halves the multiplier from trial to
trial, until the error clearly rises. Later attempts have other starts. When the search is over, the best
model takes in the held-out entries too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dtn.fitting.schedules.escaping import ESCAPE_EVERY, Escaping
from dtn.fitting.schedules.exact import Verdict
from dtn.fitting.schedules.moves import Restart, return_to_best, revive
from dtn.fitting.stage import Move, Penalty, Progress, Stage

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
OFFSET_PRIOR = 5.0  # the values' variance over that of one mode's offsets
RELAXATION = 0.8  # used once the error is below CLEAR of the values' spread; on noise it only overfits
CLEAR = 0.3


class Attempt(NamedTuple):
    multiplier: float  # of its first trial
    stiffness: float  # how hard the anchors are drawn to their means


# Anchors are CP's short modes, whose columns are drawn towards their means. A weak pull finds structure in
# every mode; a strong one suits noisy data whose short modes matter little.
LOOSE, STIFF = Attempt(1.0, 1.0), Attempt(8.0, 100.0)


@dataclass
class RidgeSearch(Escaping):
    plan: Sequence[Attempt] = (STIFF,)
    may_vary: bool = True  # False: the user gave the ridge
    revives: bool = False  # whether the model has components, which a large ridge can shrink away
    spread: float = 1.0  # of the known values
    ridge_unit: float = 1.0  # the ridge for a multiplier and a noise of one
    can_hold_out: bool = True  # False: there are too few entries, so the fitted error steers the search
    nothing_unknown: bool = False  # so the last sweeps need no ridge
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
    best_is_kept: bool = False  # the loop holds that model aside, and the search has yet to return to it
    judges_start: bool = True

    @property
    def setting(self) -> tuple[float, float]:
        """The multiplier and the stiffness to sweep with."""
        multiplier, stiffness = self.plan[min(self.attempt, len(self.plan) - 1)]
        return self.best if self.best and not self.searching else (multiplier * self.scale, stiffness)

    @property
    def penalty(self) -> Penalty:
        multiplier, stiffness = self.setting
        variance = 0.0 if self.nothing_unknown and not self.searching else self._noise**2
        return replace(
            super().penalty,
            ridge=multiplier * variance * self.ridge_unit if self.may_vary else self.given.ridge,
            offset_ridge=OFFSET_PRIOR * variance / self.spread**2 * (self.may_vary or self.given.ridge > 0),
            anchor_ridge=stiffness * multiplier * variance,  # an anchor's entries are about one
        )

    @property
    def _noise(self) -> float:
        return self.spread if self.noise is None else self.noise

    def start_stage(self) -> Stage:
        return Stage(holds_out=self.searching and self.can_hold_out)

    def begin(self, start: Progress) -> bool:
        self.noise = min(start.held_out_error or start.fitted_error, self.spread)
        return False

    def stage(self, sweep: int, left: int) -> Stage:
        if left <= (sweep + left) // 50:  # the last sweeps belong to all the entries
            self.searching = False
        origin: Move | None = None
        if self.best_is_kept and not self.searching:
            origin, self.best_is_kept = return_to_best, False
            self.fit = None
            self.searched_fit = None if self.searched_fit is None else -math.inf  # it was over other entries
            self.noise = min(self.held_out_error or 0.0, self.spread)
        elif self.searching and self.attempt and not self.trial and not self.age:
            # Every other attempt has signed numbers. The second is stiff, which needs means above zero.
            origin, self.noise = Restart(self.attempt, signed=self.attempt % 2 == 0), self.spread
        new_trial = self.searching and self.trial and not self.age
        could_overfit = not self.searching and self.sweeps_left is not None
        overshoots = left and self._noise < CLEAR * self.spread and not could_overfit
        stage = Stage(
            penalty=self.penalty,
            relaxation=RELAXATION if overshoots else 0.0,
            holds_out=self.searching and self.can_hold_out,
            origin=origin,
            moves=(revive,) if new_trial and self.revives else (),
        )
        if origin or stage.moves or could_overfit:
            return stage
        return self._with_escape(stage, left)

    def observe(self, progress: Progress, tol: float) -> Verdict:
        assert progress.fit is not None
        converged = self._verdict(progress.fit, super().observe(progress, tol).converged, tol).converged
        if self.searching:
            error = progress.fitted_error if progress.held_out_error is None else progress.held_out_error
            keep = self._judge(error, progress.fitted_error)
            if keep:
                self.best_is_kept = True
                self.searching &= error >= tol * self.spread
            return Verdict(keep=keep)
        if self.sweeps_left is None:
            self.noise = min(self._noise, progress.fitted_error)
            return Verdict(converged)
        self.sweeps_left -= 1
        return Verdict(converged or (self.sweeps_left <= 0 and bool(tol)))

    def findings(self) -> dict[str, Any]:
        error = self.held_out_error if self.can_hold_out else None
        return {"held_out_error": error, "search": self.best and list(self.best)}

    def _judge(self, error: float, residual: float) -> bool:
        """From the errors on the held-out and on the fitted entries: whether to keep this model."""
        self.sweeps += 1
        self.age += 1
        self.noise = min(error, self.noise or error)
        gained = error < (1 - STALL) * (self.trial_least or 2 * error)
        # On the way out of a poor minimum, the held-out error can rise for a while.
        moving = self.age > PATIENCE and residual < (1 - SWIFT) * self.residual
        self.stalls = 0 if gained else self.stalls + (not moving)
        self.residual = residual
        self.trial_least = min(error, self.trial_least or error)
        # A trial's first sweeps say little about its ridge. The very first are kept for want of better.
        counts = self.age > PATIENCE or not self.may_vary
        provisional = self.may_vary and self.sweeps <= PATIENCE + 1
        keep = provisional or (counts and (self.held_out_error is None or error < self.held_out_error))
        if keep:
            self.held_out_error, self.best = error, self.setting
            overfits = error > max(OVERFIT * residual, EXACT * self.spread) and not self.nothing_unknown
            self.sweeps_left = (LAST_SWEEPS if self.may_vary else 1) if overfits else None
        if counts and (self.attempt_least is None or error < self.attempt_least):
            self.attempt_least = error
            self.first_is_best = not self.trial
        behind = self.attempt and counts and self._is_stiff and error > BEHIND * (self.held_out_error or 0)
        if behind:
            self._next_attempt()
        elif self.stalls >= PATIENCE:
            self._after_stall(error)
        return keep

    def _after_stall(self, error: float) -> None:
        if self._may_search and self.searched_fit is None:
            self.waited = ESCAPE_EVERY
            self.stalls = 0
        elif self._may_search and self.sweeps_left is None and self.can_hold_out:
            self.searching = False  # the data leave the ridge little to do, and other starts have been tried
        elif not self._next_trial(error):
            self._next_attempt()

    @property
    def _is_stiff(self) -> bool:
        return self.setting[1] == STIFF.stiffness

    def _begin_trial(self, trial: int, scale: float) -> None:
        self.trial, self.scale = trial, scale
        self.age = self.stalls = 0
        self.trial_least = None

    def _next_trial(self, error: float) -> bool:
        """Returns whether this attempt has one."""
        least, before = self.attempt_least or error, self.before_trial
        self.failures = self.failures + 1 if error > WORSE * least else 0
        if self.step > 1:
            goes_on = least < (1 - STALL) * before
        elif self.failures < FAILURES:
            goes_on = self.setting[0] >= LEAST_MULTIPLIER
        elif goes_on := self.first_is_best and (self._is_stiff or len(self.plan) == 1):
            self.scale, self.step = 1.0, 2.0
        self._begin_trial(self.trial + 1, self.scale * self.step)
        self.before_trial = least
        # On noise the first attempt ends at once, so that a short run reaches the second.
        noisy = (
            not self.attempt and len(self.plan) > 1 and error > max(1.02 * (self.noise or 0), self.spread / 2)
        )
        return goes_on and self.may_vary and not noisy

    def _next_attempt(self) -> None:
        assert self.best is not None and self.held_out_error is not None
        self.attempt += 1
        self._begin_trial(0, scale=1.0)
        self.step = 0.5
        self.failures = 0
        self.attempt_least = self.noise = None
        attempts = min(len(self.plan), 3) if self.best[1] == STIFF.stiffness else len(self.plan)
        worthwhile = self.sweeps_left is not None or self.sweeps < FEW_SWEEPS
        self.searching = self.attempt < attempts and worthwhile and self.held_out_error > EXACT * self.spread

    @property
    def unfinished(self) -> bool:
        return self.searching and self.best is not None
