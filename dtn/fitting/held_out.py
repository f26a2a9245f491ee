"""Choosing the ridge and the stopping point of a fit with unknown entries, on held-out ones.

The ridge is the one that a Gaussian prior would give: the noise's variance, taken from the held-out
error, over the variance of a core's entries. So it fades as the error does. A multiplier on it is
doubled or halved whenever the error stalls, for as long as that helps. Then the best model so far
takes in the held-out entries too.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dtn.fitting import scales
from dtn.fitting.completion import Completion, squared_error
from dtn.fitting.loop import State
from dtn.fitting.schedule import Schedule
from dtn.fitting.steering import SteeredLoop
from dtn.layouts.known import KnownSource
from dtn.networks.factorization import Factorization, Record

STALL = 1e-3  # a smaller relative gain in the held-out error is none
PATIENCE = 2  # such sweeps in a row end the trial of one multiplier
LAST_SWEEPS = 3  # over all the entries, where more could overfit
OFFSET_PRIOR = 5.0  # the values' variance over that of one mode's offsets
START, LEAST = 8.0, 0.1
WORSE, FAILURES = 1.002, 2
RELAX = 0.8
LIFT = 0.3
WEAK = 0.3


def entry_size(model: Factorization, source: KnownSource, has_offsets: bool) -> float:
    """The size of random entries with which the model would vary as much as the data."""
    size = source.spread if has_offsets else source.norm / math.sqrt(source.entries_stored)
    depth = 2 if model.kind == "pitf" else len(model.network.terms)
    return (size / math.sqrt(math.prod(model.network.ranks.values()))) ** (1 / depth)


@dataclass
class HeldOut(Schedule):
    searching: bool = True
    noise: float | None = None  # the least root mean square error so far
    multiplier: float = START
    best_multiplier: float = START
    step: float = 0.5  # the factor from one multiplier to the next
    trials: int = 0
    failures: int = 0  # trials in a row that ended clearly worse than the best
    age: int = 0  # sweeps in this trial
    lowest: float | None = None  # the least error in this trial
    stalls: int = 0
    held_out_error: float | None = None
    sweeps_left: int | None = None  # once the search is over; None: until the fit converges

    def judge(self, error: float, overfits: bool, may_vary: bool) -> bool:
        """Take in a held-out error. Returns whether this sweep's model is the one to keep."""
        self.age, self.noise = self.age + 1, min(error, self.noise or error)
        self.stalls = self.stalls + 1 if self.lowest is not None and error > (1 - STALL) * self.lowest else 0
        self.lowest, ended = min(error, self.lowest or error), self.stalls >= PATIENCE
        # The first sweeps of a trial say little about its ridge, so the first trial's are only stand-ins.
        unproven = may_vary and self.trials == 0 and self.age <= PATIENCE + 1
        best = unproven or self.held_out_error is None or error < self.held_out_error
        if best := best and (unproven or not may_vary or self.age > PATIENCE):
            self.held_out_error, self.best_multiplier = error, self.multiplier
            self.sweeps_left = (LAST_SWEEPS if may_vary else 1) if overfits else None
        if ended:
            self._next_trial(error, overfits)
            self.searching &= may_vary
        return best

    def _next_trial(self, error: float, overfits: bool) -> None:
        assert self.held_out_error is not None
        self.trials, self.stalls, self.age, self.lowest = self.trials + 1, 0, 0, None
        self.failures = self.failures + 1 if error > WORSE * self.held_out_error else 0
        if self.step < 1 and self.failures >= FAILURES and self.best_multiplier == START:
            self.step, self.multiplier, self.failures = 2.0, START, 0
        elif self.step > 1:
            self.searching = self.multiplier == self.best_multiplier
        else:
            self.searching = self.failures < FAILURES and self.multiplier > LEAST
        self.multiplier *= self.step

    @property
    def unfinished(self) -> bool:
        return self.searching and self.noise is not None


@dataclass
class HeldOutLoop(SteeredLoop):
    update: Completion
    source: KnownSource

    def _error(self, model: Factorization) -> float:
        """The root mean square over the held-out entries, or over all if there are too few for that."""
        part = self.source.parts[-1]
        return math.sqrt(squared_error([part], model) / part.entries_stored)

    def _set_ridges(self, state: State, schedule: HeldOut) -> None:
        if schedule.noise is None:
            schedule.noise = min(self._error(state.model), self.source.spread)
        size, given = entry_size(state.model, self.source, self._has_offsets(state)), self.settings.ridge
        multiplier = schedule.multiplier if schedule.searching else schedule.best_multiplier
        self.update.ridge = multiplier * (schedule.noise / size) ** 2 if given is None else given
        self.update.offset_ridge = OFFSET_PRIOR * (schedule.noise / self.source.spread) ** 2 * (given != 0)

    def _has_offsets(self, state: State) -> bool:
        return bool(self.update.offsets or (state.model.kind == "tucker" and self.update.ones))

    def _revive(self, state: State) -> None:
        """A ridge can shrink a CP component to zero, where it would stay even under a smaller ridge."""
        model, (first, *others) = state.model, self.free
        bond, size = model.network.bonds(first), entry_size(model, self.source, self._has_offsets(state))
        for core in others:
            least, norms = (
                LIFT * size * math.sqrt(self.source.sizes[core]),
                scales.slice_norms(model, core, bond),
            )
            weak = (0 < norms) & (norms < least * WEAK / LIFT)
            for masks in (self.update.ones, self.update.offsets):
                weak &= ~masks.get(core, np.False_) & ~masks.get(first, np.False_)
            if weak.any():
                lifts = np.where(weak, least / norms.clip(1e-200), 1)
                scales.rescale(model, core, bond, lifts)
                scales.rescale(model, first, bond, 1 / lifts)

    def before_solves(self, state: State) -> None:
        super().before_solves(state)
        if state.model.kind in ("cp", "pitf") and self.settings.ridge is None and self.update.parts == 1:
            self._revive(state)

    def sweep(self, state: State, left: int) -> bool:
        schedule, source, update = state.schedule, self.source, self.update
        assert isinstance(schedule, HeldOut)
        if left <= self.settings.max_sweeps // 50 or len(source.parts) == 1:
            schedule.searching = False
        if state.best is not None and not schedule.searching:
            state.model, state.best, schedule.fit = state.best, None, None
        self._set_ridges(state, schedule)
        update.parts = 1 if schedule.searching else 2
        settling = not schedule.searching and schedule.sweeps_left is not None
        update.relaxation = RELAX if left and schedule.noise < 0.3 * source.spread and not settling else 0.0
        converged, entry = super().sweep(state, left), state.history[-1]
        norm = source.parts[0].norm if schedule.searching else source.norm
        count = source.parts[0].entries_stored if schedule.searching else source.entries_stored
        fitted = (1 - entry.fit) * norm / math.sqrt(count)
        entry.update(ridge=update.ridge, held_out_error=None, fit_is_exact=not schedule.searching)
        if not schedule.searching:
            if schedule.sweeps_left is None:
                schedule.noise = min(schedule.noise or 0.0, fitted)
                return converged
            schedule.sweeps_left -= 1
            return converged or (schedule.sweeps_left <= 0 and bool(self.settings.tol))
        with self.meter.phase("sweeps"):
            entry["held_out_error"] = error = self._error(state.model)
        overfits = error > max(1.05 * fitted, 0.01 * source.spread)
        if schedule.judge(error, overfits, may_vary=self.settings.ridge is None):
            state.best = replace(state.model, cores=list(state.model.cores))
        if error < self.settings.tol * source.spread and schedule.held_out_error == error:
            schedule.searching = False
        return False

    def findings(self, state: State) -> Record:
        assert isinstance(state.schedule, HeldOut)
        self._set_ridges(state, state.schedule)
        found = {"offset_ridge": self.update.offset_ridge, "held_out_error": state.schedule.held_out_error}
        return Record(super().findings(state) | found)
