"""Growing a cross approximation until separate values show that it is good enough, or that it cannot be.

Every process makes every call, with the same random stream.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.cross.checks import Checks
from dtn.fitting.cross.skeleton import Skeleton
from dtn.networks.trains import BasisTrain
from dtn.tensors.values import OutOfValues, ValueCache

FEWEST_CHECKS, MOST_CHECKS = 32, 2048
CHECK_SHARE = 0.04  # of the values so far go to finding the errors, and twice that to the verdict
SEARCH = 1 << 14  # points that may be tried for a value other than zero
GAIN = 0.7  # an error counts as progress if it is below this share of the last one that did
IDLE_ROUNDS = 4  # with no change, after which only rounding errors are left
FINEST = 1e-13
MOST_RANK = 256

Report = Callable[[int, int, float], None]  # gets the values used, the largest rank and the error


@dataclass(frozen=True)
class Goal:
    """`error(train)` is the relative error that would do. No rank above `enough_rank` is of use."""

    error: Callable[[BasisTrain], float]
    enough_rank: int = MOST_RANK


@dataclass(frozen=True)
class Cross:
    """`stop` is "converged", "rounding", "stalled", "max_evaluations", or what `interrupt` gave.

    `checks` played no part in making the train.
    """

    train: BasisTrain
    checks: Checks
    stop: str
    error: float  # a bound that the checks give
    wanted: float


@dataclass(frozen=True)
class _Snapshot:
    train: BasisTrain
    error: float
    evaluations: int
    rank: int


def least_values(shape: tuple[int, ...]) -> int:
    """What a train of rank one and its checks need."""
    return min(math.prod(shape), sum(shape) + 3 * FEWEST_CHECKS)


class _Growth:
    def __init__(
        self, cache: ValueCache, goal: Goal, rng: np.random.Generator, report: Report | None
    ) -> None:
        self.cache, self.goal, self.rng, self.report = cache, goal, rng, report
        self.wanted = 1.0
        self.error_at_new_rows = math.inf
        self.surprises = 0  # verdicts that found an error far above any in the pool
        self.pool = Checks.uniform(cache, FEWEST_CHECKS, rng)
        while not self.pool.values.any():
            if len(self.pool) >= SEARCH or cache.left < len(self.pool) + least_values(cache.x.shape):
                raise InputError(
                    f"the function is zero at {len(self.pool)} random points, so dtn cannot fit it"
                )
            self.pool += Checks.uniform(cache, len(self.pool), rng)
        first = self.pool.coords[np.abs(self.pool.values).argmax()]
        self.skeleton = Skeleton(self._values, cache.x.shape, first)
        self.best = self.milestone = _Snapshot(self.skeleton.train, math.inf, self.cache.used, 1)
        self.tried: list[int] = []  # points of the pool at which nothing could be mended

    @property
    def verdict_size(self) -> int:
        """Each surprise shows that the errors are rare and large, as at a jump, so it takes more points."""
        usual = FEWEST_CHECKS + 2 * int(np.clip(CHECK_SHARE * self.cache.used, FEWEST_CHECKS, MOST_CHECKS))
        is_exact = self.best.error < 10 * FINEST  # the function has these very ranks
        return (usual if is_exact else max(usual, 6 * FEWEST_CHECKS)) << min(2 * self.surprises, 4)

    def _values(self, coords: Array) -> Array:
        """It leaves enough of the budget for a verdict."""
        return self.cache.at_shared(coords, spare=2 * FEWEST_CHECKS)

    def _fresh_checks(self, count: int, spare: int) -> Checks:
        if (count := int(min(count, self.cache.left - spare))) < 1:
            raise OutOfValues
        return Checks.guided(self.cache, count, self.rng, self.best.train, self.best.error)

    def _note(self, train: BasisTrain, error: float) -> None:
        now = _Snapshot(train, error, self.cache.used, max(self.skeleton.ranks))
        if error <= self.best.error:
            self.best = now
        if error < GAIN * self.milestone.error:
            self.milestone = now
            if self.report:
                self.report(now.evaluations, now.rank, now.error)

    def _enlarge_pool(self, checks: Checks) -> None:
        """Earlier errors are measured again, since a small pool flatters them."""
        self.pool += checks
        self.best, self.milestone = (
            _Snapshot(old.train, self.pool.error(old.train.at(self.pool.coords)), old.evaluations, old.rank)
            for old in (self.best, self.milestone)
        )

    def _has_stalled(self) -> bool:
        """An error may stay level until the rank is reached and then drop, so the wait is long."""
        last, rank = self.milestone, max(self.skeleton.ranks)
        patience = last.rank + max(last.rank, 12 if last.error < 0.5 else 48)
        hurried = self.cache.used > (self.cache.budget or math.inf) / 4
        level = self.cache.used >= 3 * last.evaluations
        waited = rank >= min(patience, self.goal.enough_rank + 3) or hurried
        return (level and waited) or rank >= min(MOST_RANK, 4 * self.goal.enough_rank + 8)

    def _judged(self, stop: str) -> Cross:
        train = self.best.train
        checks = self._fresh_checks(self.verdict_size, 0) if self.cache.left else self.pool
        return Cross(train, checks, stop, checks.error_bound(train.at(checks.coords)), self.wanted)

    def run(self, interrupt: Callable[[], str | None]) -> Cross:
        outcome = None
        try:
            while outcome is None:
                outcome = self._round() or interrupt()
        except OutOfValues:
            outcome = "max_evaluations"
        return outcome if isinstance(outcome, Cross) else self._judged(outcome)

    def _round(self) -> Cross | str | None:
        train, pool = self.skeleton.train, self.pool
        misses = pool.misses(train.at(pool.coords))
        self._note(train, error := math.sqrt(misses.mean()))
        if self.best.train is train:
            self.wanted = self.goal.error(train)
        if self.best.train is train and error <= self.wanted:
            verdict = self._judged("converged")
            if verdict.error <= verdict.wanted:
                return verdict
            if self.cache.left < 4 * FEWEST_CHECKS:
                return replace(verdict, stop="max_evaluations")
            self.surprises += verdict.error > 1000 * verdict.wanted
            self._enlarge_pool(verdict.checks)
        elif len(pool) < min(CHECK_SHARE * self.cache.used, MOST_CHECKS):
            self._enlarge_pool(self._fresh_checks(len(pool), 2 * FEWEST_CHECKS))
        if self.pool is not pool:
            misses = self.pool.misses(train.at(self.pool.coords))
        if len(self.tried) >= IDLE_ROUNDS:
            if error < FINEST or error > GAIN * self.error_at_new_rows:
                return "rounding"
            self.error_at_new_rows, self.tried = error, []
            self.skeleton.choose_rows_again()
            return None
        if self._has_stalled():
            return "stalled"
        misses[self.tried] = -1
        worst = int(misses.argmax())
        point = self.pool.coords[worst]
        changed = self.skeleton.grow(
            point, [rows[0] for rows in train.prefixes(point[None])], self.pool.scale
        )
        self.tried = [] if changed else [*self.tried, worst]
        return None


def cross(
    cache: ValueCache, goal: Goal, seed: int, interrupt: Callable[[], str | None], report: Report | None
) -> Cross:
    """`interrupt` is called between rounds, and gives every process the same reason to stop, or None."""
    if cache.budget is not None and cache.budget < (least := least_values(cache.x.shape)):
        raise InputError(f"max_evaluations must be at least {least} for this shape, not {cache.budget}")
    return _Growth(cache, goal, np.random.default_rng(seed), report).run(interrupt)
