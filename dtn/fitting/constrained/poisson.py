"""CP for counts: the Poisson likelihood, raised by over-relaxed multiplicative updates.

Every process makes every call.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.fitting.constrained.scales import column_sums
from dtn.fitting.constrained.steering import SteeredLoop
from dtn.fitting.loop import State
from dtn.fitting.problems import Problem
from dtn.fitting.schedule import Schedule
from dtn.fitting.updates import LeastSquares
from dtn.kernels import counts
from dtn.layouts import SparseSource, products
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads

FLOOR = 1e-10  # the fewest events that an entry explains: from zero, no product could bring it back
MOST_POWER = 1.9


def _others(source: SparseSource, model: Factorization, mode: int) -> tuple[Array, ...]:
    copy, halos = source.rooted(mode)
    return tuple(halos[other].fetch(model.cores[other]) for other in copy.modes[1:])


@dataclass
class Poisson(LeastSquares):
    """Each entry is multiplied by its step of expectation maximisation, raised to `power`."""

    power: float = 1.0
    needs_old_core: ClassVar[bool] = True

    @property
    def is_plain(self) -> bool:
        return False

    def __call__(self, problem: Problem) -> Core:
        source, model, mode, width = problem.source, problem.model, problem.core, problem.design.width
        assert isinstance(source, SparseSource)
        (copy, halos), factors = source.rooted(mode), _others(source, model, mode)
        old = source.conformed(model, mode)
        own = halos[mode].fetch(old)

        def fill(roots: slice, starts: Array, out: Array) -> None:
            lanes = (0,) * out.shape[1]
            counts.count_ratios(starts, copy.ids, copy.values, copy.table, factors, own[roots], out, lanes)

        ratios = products.by_root(copy, products.piece_size(copy), padded_zeros(len(own), width, float), fill)
        rows = halos[mode].reduce(ratios, width)
        exposure = np.prod([column_sums(model, other) for other in copy.modes[1:]], axis=0).clip(1e-200)

        def step(span: slice) -> None:
            before = old.matrix[span].clip(1e-300)
            events = before * rows[span, :width]
            cost = (exposure + np.sqrt(exposure**2 + 4 * self.ridge * events)) / 2 if self.ridge else exposure
            after = events / cost
            if self.power != 1:
                after *= (after / before).clip(0.1, 2) ** (self.power - 1)
            rows[span, :width] = np.maximum(after, FLOOR * source.norm / source.entries_stored / exposure)

        threads.each(step, threads.spans(len(rows), 1 + (1 << 15) // width))
        return problem.as_core(old.positions, rows)


@dataclass
class Likelihood(Schedule):
    """Converges on the deviance, and overshoots for as long as that falls."""

    deviance: float | None = None
    power: float = 1.0

    def observe(self, fit: float, tol: float, cost: float) -> bool:
        return False

    def judge(self, deviance: float, tol: float) -> bool:
        gain, self.deviance = math.inf if self.deviance is None else self.deviance - deviance, deviance
        self.power = min(MOST_POWER, self.power + 0.3) if gain > 0 else 1.0
        return abs(gain) < tol * deviance or (bool(tol) and deviance == 0)


@dataclass
class PoissonLoop(SteeredLoop):
    update: Poisson
    source: SparseSource

    def sweep(self, state: State, left: int) -> bool:
        assert isinstance(state.schedule, Likelihood)
        self.update.power = state.schedule.power if left else 1.0
        super().sweep(state, left)
        with self.meter.phase("evaluate"):
            state.history[-1]["deviance"] = deviance = self.deviance(state.model)
        return state.schedule.judge(deviance, self.settings.tol)

    @cached_property
    def _saturated(self) -> float:
        """The log-likelihood of a model that equals the counts, less a constant."""
        values = self.source.x.values[self.source.x.values > 0]
        return self.source.group.sum(float(values @ np.log(values) - values.sum()))

    def deviance(self, model: Factorization) -> float:
        """Twice the log-likelihood that the model lacks, over every entry, for each stored one."""
        mode = int(np.argmin(self.source.sizes))
        (copy, halos), factors = self.source.rooted(mode), _others(self.source, model, mode)
        own = halos[mode].fetch(model.cores[mode])

        def logs(piece: tuple[slice, Array]) -> float:
            (roots, starts), span = piece, slice(int(piece[1][0]), int(piece[1][-1]))
            rates, ids = np.empty(span.stop - span.start), tuple(column[span] for column in copy.ids)
            counts.count_rates(starts - starts[0], ids, factors, own[roots], rates, (0,) * own.shape[1])
            return float(copy.decoded(span) @ np.log(rates, out=rates))

        reached = model.group.sum(float(sum(threads.each(logs, copy.pieces(1 << 15)))))
        total = np.prod([column_sums(model, core) for core in range(len(model.cores))], axis=0).sum()
        return max(0.0, 2 * float(self._saturated - reached + total) / self.source.entries_stored)

    def findings(self, state: State) -> Record:
        return Record(super().findings(state), deviance=self.deviance(state.model))
