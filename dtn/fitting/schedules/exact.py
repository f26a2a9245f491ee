"""Plain exact sweeps, and what every schedule has."""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dtn.fitting.stage import Penalty, Progress, Stage

NEARLY_EXACT = 0.03  # a relative error below which a baseline may be hiding the signal


class Verdict(NamedTuple):
    converged: bool = False
    keep: bool = False  # this model is the best so far, and a later one may be worse


def least_gain(fit: float, tol: float, dtype: str = "float64") -> float:
    """The gain in fit that still counts.

    It shrinks near a fit of 0, which gains little long before it has converged, and near a fit of 1, where a
    large baseline can hide all the signal. But it stays above the rounding in the fit itself.
    """
    epsilon = float(np.finfo(dtype).eps)
    rounding = 2 * epsilon / max(1 - fit, math.sqrt(epsilon))
    return min(tol, max(tol * max(min(10 * abs(fit), (1 - fit) / NEARLY_EXACT), 1e-9), rounding))


@dataclass
class Schedule:
    """Besides `given`, a schedule holds only plain numbers, so that a checkpoint can store it."""

    dtype: str = "float64"
    given: Penalty = Penalty()
    fit: float | None = None  # the last that it was told
    judges_start: bool = False  # whether `begin` is to be called
    always_samples: ClassVar[bool] = False

    @property
    def penalty(self) -> Penalty:
        return self.given

    @property
    def is_sampling(self) -> bool:
        return self.always_samples

    @property
    def may_end_in_float32(self) -> bool:
        """Whether the last sweep can be in float32, and leave it to the finishing pass to find the fit."""
        return False

    def start_stage(self) -> Stage:
        """How the start is to be measured."""
        return Stage()

    def begin(self, start: Progress) -> bool:
        """Take in how good the start is. Returns whether to keep it as the best model so far."""
        return False

    def stage(self, sweep: int, left: int) -> Stage | None:
        """Sweep number `sweep`, from 1, after which at most `left` more may run. None ends the fit."""
        return Stage(dtype=self.dtype, penalty=self.penalty)

    def _gain(self, fit: float) -> float:
        gain = math.inf if self.fit is None else fit - self.fit
        self.fit = fit
        return gain

    def observe(self, progress: Progress, tol: float) -> Verdict:
        """Take in the outcome of a sweep whose fit was checked."""
        assert progress.fit is not None
        return Verdict(abs(self._gain(progress.fit)) < least_gain(progress.fit, tol, self.dtype))

    @property
    def unfinished(self) -> bool:
        """Whether a stop now calls for a closing sweep. The stage for that one has none `left`."""
        return False

    def findings(self) -> dict[str, Any]:
        """The fields of the run's record that this schedule decides."""
        return {}

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "given"}


class Finished(Schedule):
    """For a decomposition that needs no sweep."""

    def stage(self, sweep: int, left: int) -> None:
        return None
