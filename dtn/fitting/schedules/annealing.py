"""Cycles of gradient sweeps, in each of which the steps shrink to nothing.

While some entries are held out, each cycle tries one penalty on the best model so far. The search climbs a
ladder of ridges, tries stiff minor modes from a flat start, and then repeats the best setting for as long as
that helps. A last cycle takes in the held-out entries.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dtn.fitting.schedules.exact import Schedule, Verdict
from dtn.fitting.schedules.moves import Restart, return_to_best
from dtn.fitting.stage import Move, Penalty, Progress, Stage

RUNG = 1.6  # from one ridge to the next
STIFF = 30.0
STIFF_RIDGE = 1.15  # over the ridge of the loose model
# By how much of its log the stiff model's error may exceed the best, after its first cycle and its second.
# It has had fewer sweeps, and it is the simpler model.
STIFF_SLACK = {"flat": 0.08, "stiff": 0.015}
LEAST_GAIN = 0.003  # of the held-out error, for which another cycle is run


@dataclass(frozen=True)
class Descent(Stage):
    """Sweep number `age`, counted from 0, of a cycle of `length` sweeps."""

    age: int = 0
    length: int = 1
    stiffness: float = 1.0

    def rate(self, done: float) -> float:
        """The length of a step, over the longest, when this share of the sweep is done."""
        return min(1.0, 2 * (1 - (self.age + done) / self.length))


@dataclass(frozen=True)
class Descended(Progress):
    row_penalties: dict[str, float] = field(default_factory=dict)  # see `FittedObjective`


def _copy_best(_: Any, state: Any) -> None:
    state.model = replace(state.best, cores=list(state.best.cores))


def _start_flat(parts: Any, state: Any) -> None:
    """A loose model is slow to hand what its minor modes have learnt over to the others."""
    Restart(attempt=1, signed=True)(parts, state)
    parts.objective.flatten_minor_modes(state.model)


# Where the cycle of each phase begins. Any other goes on from the present model.
ORIGINS: dict[str, Move] = {
    "ladder": _copy_best,
    "flat": _start_flat,
    "longer": _copy_best,
    "last": return_to_best,
}


@dataclass
class Annealing(Schedule):
    ridge: float = 0.0
    stiffness: float = 1.0
    samples: int | None = None
    trial_sweeps: int = 1
    last_sweeps: int = 1
    fills_room: bool = False  # the last cycle takes every sweep that is left
    may_stiffen: bool = False
    phase: str = "last"  # before that: "ladder", "flat", "stiff" and "longer"
    age: int = 0
    length: int = 0
    ladder: list[list[float]] = field(default_factory=list)  # the ridges tried, each with its error
    best: list[float] | None = None  # the ridge, stiffness and error of the model that is kept
    row_penalties: dict[str, float] = field(default_factory=dict)

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.ridge)

    @property
    def searching(self) -> bool:
        return self.phase not in ("last", "again")

    def _begin_cycle(self, room: int) -> None:
        wanted = self.trial_sweeps if self.best else math.ceil(1.5 * self.trial_sweeps)
        if self.searching and room < wanted + self.last_sweeps:
            self.phase = "last"
            self.ridge, self.stiffness = self.best[:2] if self.best else (self.ridge, self.stiffness)
        if not self.searching:
            wanted = self.last_sweeps if self.best else max(self.last_sweeps, 4 * self.trial_sweeps)
            wanted = room if self.fills_room else wanted
        self.length = min(wanted, room)

    def stage(self, sweep: int, left: int) -> Stage:
        origin = None
        if self.age == 0:
            self._begin_cycle(left + 1)
            origin = ORIGINS.get(self.phase) if self.best else None
        return Descent(
            samples=self.samples,
            dtype=self.dtype,
            penalty=self.penalty,
            holds_out=self.searching,
            origin=origin,
            age=self.age,
            length=self.length,
            stiffness=self.stiffness,
        )

    def observe(self, progress: Progress, tol: float) -> Verdict:
        assert isinstance(progress, Descended)
        self.age += 1
        self.row_penalties = self.row_penalties | progress.row_penalties
        if self.age < self.length:
            return Verdict()
        if not self.searching:
            self.phase, self.age = "again", 0  # if a checkpoint is resumed with more sweeps
            return Verdict(converged=self.length >= self.last_sweeps and tol > 0)
        error, least = progress.held_out_error, self.best[2] if self.best else math.inf
        assert error is not None
        passed, self.age = error < least ** (1 + STIFF_SLACK.get(self.phase, 0)), 0
        if passed and self.phase == "flat":
            self.phase, self.ridge = "stiff", STIFF_RIDGE * self.ridge
            return Verdict()
        if passed:
            self.best = [self.ridge, self.stiffness, error]
        self._choose_next(error, gained=error < least * (1 - LEAST_GAIN))
        return Verdict(keep=passed)

    def _choose_next(self, error: float, gained: bool) -> None:
        assert self.best is not None
        if self.phase == "ladder":
            self.ladder.append([self.ridge, error])
            if (ridge := self._next_rung(gained)) is not None:
                self.ridge = ridge
                return
            self.best[0] = self._between_rungs()
            self.phase = "flat" if self.may_stiffen else "longer"
        else:
            self.phase = "last" if self.phase == "longer" and not gained else "longer"
        self.ridge, self.stiffness = self.best[0], STIFF if self.phase == "flat" else self.best[1]

    def _next_rung(self, gained: bool) -> float | None:
        """Upwards first: components that a ridge has removed are slow to come back."""
        first, climbed = self.ladder[0][0], len(self.ladder) - 1
        if gained:
            factor = RUNG ** max(1, climbed - 2)  # far from the first guess, the rungs grow
            return self.ridge * factor if self.ridge >= first else self.ridge / factor
        return first / RUNG if climbed == 1 else None

    def _between_rungs(self) -> float:
        """The ridge at the bottom of a parabola through the best rung and its neighbours."""
        ridges, errors = np.array(sorted(self.ladder)).T
        best = int(errors.argmin())
        if len(ridges) < 3:
            return float(ridges[best])
        at = min(max(best, 1), len(ridges) - 2)  # a near tie ends the climb, so the best rung can be the last
        curvature, slope, _ = np.polyfit(np.log(ridges[at - 1 : at + 2]), errors[at - 1 : at + 2], 2)
        bottom = -slope / (2 * curvature) if curvature > 0 else math.inf
        return (
            math.exp(bottom) if math.log(ridges[0]) < bottom < math.log(ridges[-1]) else float(ridges[best])
        )

    def findings(self) -> dict[str, Any]:
        ridge, stiffness, error = self.best or (self.ridge, self.stiffness, None)
        return {
            "ridge": ridge,
            "stiffness": stiffness,
            "held_out_error": error,
            "row_penalties": self.row_penalties,
        }
