"""The squared error over the draws that stand in for a tensor. Every process makes every call."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dtn.errors import InputError
from dtn.fitting.objectives.squared import Squared
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.draws import DrawnEntries, DrawnFibers, DrawnRows, DrawnStage
from dtn.fitting.schedules.exact import Schedule, Verdict
from dtn.fitting.stage import Penalty, Progress, Stage
from dtn.fitting.starts import sizing
from dtn.layouts.drawn import DrawnSource
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.sampling.sketch import Sketch

OPENING_SWEEPS = 4
RELAXATION = 0.6
GAP = 1.04  # held-out errors lie about twice as far above the best possible as fitted ones lie below it
EXACT = 1e-9  # an error from which more draws could take nothing


@dataclass
class Doubling(Schedule):
    """Sweeps until the error over the draws settles; then twice the draws, if the model has overfitted them.

    `fit` is the best on the held-out draws.
    """

    opening: int = 0  # sweeps
    doublings: int = 0
    doubled: int = 0
    least_gain: float = 0.0  # a smaller share of the error is below the sample's own uncertainty
    error: float = float("inf")  # over the draws that are fitted
    is_slow: bool = False  # the last sweep gained little
    judges_start = True

    def start_stage(self) -> Stage:
        return DrawnStage()

    def begin(self, start: Progress) -> bool:
        self.fit = start.fit
        return True

    def stage(self, sweep: int, left: int) -> Stage:
        opening = sweep <= self.opening and left > 1
        relaxation = RELAXATION if sweep > self.opening + 3 and self.is_slow and left else 0.0
        return DrawnStage(
            relaxation=relaxation,
            penalty=self.penalty,
            doubled=self.doubled,
            opening=opening,
            error=min(1, 1 - (self.fit or 0)),
        )

    def observe(self, progress: Progress, tol: float) -> Verdict:
        assert progress.fit is not None
        keep = self.fit is None or progress.fit > self.fit
        self.fit = progress.fit if keep else self.fit
        before, self.error = self.error, progress.fitted_error or float("inf")
        gain = before - self.error
        self.is_slow = gain < 0.05 * self.error
        settled = self.error < 1e-14 or gain < max(tol, self.least_gain) * self.error
        overfitted = 1 - progress.fit > max(GAP * self.error, EXACT)
        # More draws are due once they promise more than many further sweeps would gain.
        if overfitted and 30 * gain < 1 - progress.fit - self.error and self.doubled < self.doublings:
            self.doubled += 1
            self.error = float("inf")
            return Verdict(keep=keep)
        return Verdict(settled and tol > 0, keep)


class SquaredOverDraws(Squared):
    source: DrawnSource

    @cached_property
    def norm(self) -> float:
        if not self.source.norm:
            raise InputError(
                "every value that was sampled is zero. If the tensor has a few nonzeros, give them as a "
                "sparse tensor, or use enough processes to hold it in memory"
            )
        return sizing.usable_norm(self.source.norm)

    def schedule(self, network: Network) -> Schedule:
        x, is_fresh = self.source.x, self.options.is_fresh
        uncertainty = network.unknowns(x.shape) / self.source.count(x.parts)
        return Doubling(
            given=Penalty(float(self.options.ridge or 0)),
            opening=OPENING_SWEEPS * (is_fresh and any(part.grid is not None for part in x.parts)),
            doublings=x.doublings,
            least_gain=min(0.01 * uncertainty, 1e-3),
        )

    def problem(self, model: Factorization, core: int, stage: Any, sketch: Sketch | None) -> Problem:
        x, modes = self.source.x, model.network.modes(core)
        x.double_until(stage.doubled)
        # All rows of a grid share their design, so the solve finds the mode's range from any start.
        parts = [part for part in x.parts if stage.opening and [part.grid] == modes] or x.parts
        ridge = stage.penalty.ridge and stage.penalty.ridge * (self.source.count(parts) / x.nnz)
        kind = DrawnEntries if not modes else DrawnFibers if modes == [x.along] else DrawnRows
        return kind(self.source, model, core, replace(stage, penalty=Penalty(ridge)), parts)

    def measure(self, model: Factorization, stage: Any, last: Problem | None = None) -> Progress:
        """`fitted_error` is relative here, and is 0 where it does not show progress."""
        source, x = self.source, self.source.x
        fit = 1 - source.relative_error(model, [x.held_out])
        if last is None or stage.opening:
            return Progress(fit)
        return Progress(fit, fitted_error=max(source.relative_error(model, x.scattered), 1e-300))
