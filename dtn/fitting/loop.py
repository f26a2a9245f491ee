"""Alternating least squares: the one loop, for every network, tensor, sampler and update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dtn.fitting import costs, gauge
from dtn.fitting.meter import Meter
from dtn.fitting.methods import Method
from dtn.fitting.problems import Problem, SampledEntries, SampledProblem
from dtn.fitting.replacement import exchange_component
from dtn.fitting.schedule import Schedule, Stage
from dtn.fitting.settings import Settings
from dtn.fitting.updates import LeastSquares
from dtn.layouts import Source, SparseSource
from dtn.layouts.source import Probe
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization, Record
from dtn.sampling.sketch import sketch

ENTRIES_PER_UNKNOWN = 8  # a core with no data mode draws single entries, and needs at least this many


@dataclass
class State:
    """All that a run needs to go on. Random streams follow from the seed and the sweep's number."""

    model: Factorization
    schedule: Schedule
    history: list[Record] = field(default_factory=list)
    best: Factorization | None = None  # kept only where the fit can fall
    best_fit: float | None = None


Watcher = Callable[[State], str | None]  # called after each sweep; all processes give the same reason to stop


@dataclass
class Loop:
    """Every process makes every call."""

    source: Source
    method: Method
    update: LeastSquares
    free: list[int]  # the cores to solve for, in order
    settings: Settings
    meter: Meter
    watchers: Sequence[Watcher] = ()
    probe: Probe | None = None

    def run(self, state: State) -> str:
        """Sweep until there is a reason to stop, and return it."""
        while (left := self.settings.max_sweeps - len(state.history)) > 0:
            converged = self.sweep(state, left - 1)
            reasons = [watcher(state) for watcher in self.watchers]
            if stop := "converged" if converged else next(filter(None, reasons), None):
                return stop
        return "max_sweeps"

    def sweep(self, state: State, left: int) -> bool:
        """Solve for each free core once. Returns whether the fit has converged."""
        source, meter, number = self.source, self.meter, len(state.history) + 1
        stage = state.schedule.stage(number, left)
        with meter.phase("prepare"):
            self.arrange(stage)
        received, work = meter.bytes["sweeps"], source.work
        with meter.phase("sweeps"):
            if stage.exchange:
                exchange_component(source, state.model, self._probe())
            problem = self._solve_all(state.model, stage, number)
        meter.count(source.work - work, source.entries_held)
        touched = source.group.sum(source.work - work)
        # Where the fit steers the method, finding it is part of the sweep's time.
        with meter.phase("sweeps" if self.method.adaptive and source.readable else "evaluate"):
            received = source.group.max(meter.bytes["sweeps"] - received)
            fit = self.measure(state.model, stage.check, problem if stage.samples is None else None)
        seconds = source.group.max(meter.seconds["sweeps"])
        state.history.append(
            Record(sweep=number, seconds=seconds, fit=fit, samples=stage.samples, bytes=received)
        )
        state.history[-1]["fit_is_exact"] = stage.check == "exact" and stage.dtype == "float64"
        if fit is None:
            return False
        if state.schedule.keeps_best and (state.best_fit is None or fit > state.best_fit):
            state.best, state.best_fit = replace(state.model, cores=list(state.model.cores)), fit
        return state.schedule.observe(fit, self.settings.tol, self.relative_cost(state.model, stage, touched))

    def arrange(self, stage: Stage) -> None:
        """On one machine, `auto` samples in the exact layout: two reshuffles cost more than they save."""
        group = self.source.group
        stays = self.method.adaptive and group.neighbours == group.size
        self.source.arrange(sampled=stage.samples is not None and self.method.samples_factors and not stays)

    def _probe(self) -> Probe:
        self.probe = self.probe or self.source.probe(self.settings.seed)
        return self.probe

    def relative_cost(self, model: Factorization, stage: Stage, touched: float) -> float:
        """A sweep's cost over that of an exact one, if its fibers hold so many entries."""
        if stage.samples is None:
            return 1.0
        source, size = self.source, np.dtype(stage.dtype).itemsize
        dense = not isinstance(source, SparseSource)
        exact = costs.exact_sweep(model.network, source.sizes, source.entries_stored, dense, size)
        return costs.sampled_sweep(model.network, stage.samples, touched, dense, size) / max(exact, 1)

    def measure(self, model: Factorization, check: str | None, last: Problem | None = None) -> float | None:
        if check == "estimate":
            return self.source.estimate_fit(model, self._probe())
        return self.update.fit(last or Problem(self.source, model, 0)) if check else None

    def _solve_all(self, model: Factorization, stage: Stage, number: int) -> Problem | None:
        regauge = self.update.is_plain and len(self.free) == len(model.cores)
        for core in range(len(model.cores)):
            model.cores[core] = model.cores[core].astype(stage.dtype)
        if regauge:
            gauge.before_sweep(model)
        problem = None
        for core in self.free:
            problem = self._problem(model, core, stage, number)
            with self.meter.phase("solve"):
                self._solve(problem, stage)
                if regauge:
                    gauge.after_solve(model, core)
        return problem

    def _problem(self, model: Factorization, core: int, stage: Stage, number: int) -> Problem:
        modes, design = model.network.modes(core), Design.of(model, core)
        count = max(stage.samples or 0, 0 if modes else ENTRIES_PER_UNKNOWN * design.width)
        if modes or not self.method.samples_factors:
            exact = bool(modes) and not self.method.samples_factors
        else:  # for a core with no mode, a pass over the tensor can be cheaper than its sampled entries
            work = self.source.entries_stored * min(model.network.ranks.values())
            exact = self.source.readable and work < 10 * count * design.width
        if exact or stage.samples is None or self.method.sampler is None or not design.modes:
            return Problem(self.source, model, core)
        with self.meter.phase("sample"):
            if core in self.update.ones:
                design = design.columns(np.flatnonzero(~self.update.ones[core]))
            rng = np.random.default_rng([self.settings.seed, number, core, model.group.process])
            drawn = sketch(self.method.sampler, design, count, rng, (modes or [0])[0], stage.by_inclusion)
            return (SampledProblem if modes else SampledEntries)(self.source, model, core, drawn)

    def _solve(self, problem: Problem, stage: Stage) -> None:
        model, core = problem.model, problem.core
        old: Core | None = model.cores[core]
        if stage.samples is None and not stage.relaxation and not self.update.needs_old_core:
            old, model.cores[core] = None, _emptied(model.cores[core])  # the new core can have its memory
        new = self.update(problem)
        if old is not None and stage.samples is not None and not model.group.any(new.values.any()):
            return  # no sample hit a nonzero, and from a core of zeros there is no way back
        if old is not None and stage.relaxation:
            new = self.update.relaxed(problem, old, new, stage.relaxation, last=core == self.free[-1])
        model.cores[core] = new


def _emptied(core: Core) -> Core:
    return core if core.positions is None else Core(core.values[:0].copy(), core.positions[:0])
