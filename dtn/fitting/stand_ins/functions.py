"""Fitting a function from few of its values. Every process makes every call.

A cross approximation comes first. If it is far more accurate than the model can be, the model is fitted to
it, at no further cost. If it is not, as under noise, it is only the start of a fit to random entries.
"""

import logging
import math
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dtn.errors import InputError
from dtn.fitting.checkpoints.values import keeping_values
from dtn.fitting.cross import growth
from dtn.fitting.cross.goals import goal_for
from dtn.fitting.fit import fitted
from dtn.fitting.loop import EARLY_STOPS
from dtn.fitting.options import Options
from dtn.fitting.stand_ins.models import fit_model, merges_modes, rounded_start, wanted_network
from dtn.fitting.stand_ins.noise import RandomEntries
from dtn.fitting.stand_ins.shrinking import fit_draws
from dtn.fitting.starts import direct
from dtn.layouts import FunctionSource
from dtn.layouts.model import ModelTensor
from dtn.networks.factorization import Factorization
from dtn.networks.rounding import OrthonormalTrain
from dtn.parallel import signals
from dtn.storage.hdf5 import content_of
from dtn.tensors.function import FunctionTensor
from dtn.tensors.values import CachedFunction, OutOfValues

TINY = 2048  # values, which cost no more than a search among them
MOST_ENTRIES = 10**300
TRIMMED = 0.6  # of the error allowed may go to lowering the ranks
NEGLIGIBLE = 1e-8  # an error that is not worth a fit to random entries

_WHY_NOT = {
    "max_evaluations": "max_evaluations allows no more values",
    "noise": "more values and higher ranks no longer help, so the function is noisy or rough at that level",
    "rounding": "only rounding errors are left",
}


class _FunctionFit:
    def __init__(self, x: CachedFunction, options: Options, sweeps_file: Path | None) -> None:
        self.x, self.cache, self.group = x, x.cache, x.group
        self.asked, self.sweeps_file = options, sweeps_file
        self.began = time.monotonic()
        self.paid_before = self.cache.evaluations

    def _time_left(self) -> float | None:
        limit = self.asked.time_limit
        return None if limit is None else max(0.0, limit - self.group.max(time.monotonic() - self.began))

    def _interrupt(self) -> str | None:
        if self.group.any(signals.received()):
            return "signal"
        return "time_limit" if self._time_left() == 0 else None

    @property
    def inner(self) -> Options:
        """For a fit on the way, which the user does not see."""
        return replace(
            self.asked, time_limit=self._time_left(), checkpoint=None, callback=None, progress=False
        )

    def last(self) -> Options:
        """For the fit that gives the result. New values make the sweeps of an earlier run useless."""
        if self.sweeps_file and self.cache.evaluations > self.paid_before:
            with self.group.agreed():
                for path in self.sweeps_file.parent.iterdir() if self.group.process == 0 else ():
                    if path.name.startswith(self.sweeps_file.name) and content_of(path) == "checkpoint":
                        path.unlink()
        return replace(self.asked, time_limit=self._time_left(), checkpoint=self.sweeps_file)

    def _cross(self) -> tuple[growth.Cross, ModelTensor]:
        goal = goal_for(self.x.shape, self.asked.error, *wanted_network(self.x.shape, self.asked))
        report = _report if self.asked.progress and self.group.process == 0 else None
        cross = growth.cross(self.cache, goal, self.asked.seed, self._interrupt, report)
        return cross, ModelTensor.from_train(
            OrthonormalTrain.from_whole(cross.train, self.group), self.x.axes
        )

    def _start_from(self, train: ModelTensor) -> Factorization | None:
        if not self.asked.is_fresh or self.asked.init not in (None, "data"):
            return None
        options = replace(self.inner, method="auto", samples=None, max_sweeps=30, tol=1e-4, dtype=None)
        is_tree = wanted_network(self.x.shape, options)[0] in ("tt", "tucker")
        return (rounded_start(train, options)[0] if is_tree else None) or fit_model(train, options)

    def sampled(self, resumes: bool) -> Factorization:
        """Sweeps over fresh fibers, which the published methods begin from their own starts."""
        options, start = self.asked, None
        is_general = options.parts.model is None and options.parts.sampler is not None
        suits = options.is_fresh and not merges_modes(wanted_network(self.x.shape, options)[1])
        if resumes:
            self.cache.use_restored()
        elif is_general and suits and options.init in (None, "data") and not options.objective.by_entry:
            FunctionSource(self.x, [[mode] for mode in range(len(self.x.shape))]).probe(
                options.seed
            )  # its share first
            start = self._start_from(self._cross()[1])
        return fitted(self.x, replace(options, time_limit=self._time_left()), start)

    def automatic(self) -> Factorization:
        if self.x.nnz <= min(TINY, self.cache.left):
            return fitted(self.x.computed(), self.last())
        cross, train = self._cross()
        stop = "noise" if cross.stop == "stalled" else cross.stop
        if stop in EARLY_STOPS:
            return self._judged(
                self._from_train(cross, train, replace(self.inner, max_sweeps=2)), cross, stop
            )
        harmless = 2 * cross.wanted if self.asked.error else max(NEGLIGIBLE, 2 * cross.wanted)
        if stop == "noise" and cross.error > harmless:
            entries = RandomEntries(self.x, self.asked.seed)
            if (model := self._from_entries(entries, cross, train)) is not None:
                return model
            stop = "noise" if self.cache.budget is None else "max_evaluations"
        direct_options = replace(self.asked, checkpoint=None)
        model = self._from_train(cross, train, self.last() if self.asked.error is None else direct_options)
        assert model.run is not None
        matters = self.asked.error is not None or stop == "max_evaluations"
        return self._judged(model, cross, stop if matters and model.run.stop not in EARLY_STOPS else None)

    def _from_train(self, cross: growth.Cross, train: ModelTensor, options: Options) -> Factorization:
        if (error := options.error) is None:
            return fit_model(train, options)
        allowed = min(TRIMMED * error, error - cross.error) if cross.error < error else 0.2 * cross.error
        single = direct.SINGLE_ROUNDING * (options.dtype == "float32")
        return fit_model(train, replace(options, error=min(max(allowed, 1e-15, single), 0.5)))

    def _judged(self, model: Factorization, cross: growth.Cross, stop: str | None) -> Factorization:
        """The fit is that to the function, on values that played no part in the model."""
        assert model.run is not None
        mine = self.group.share(len(cross.checks))
        predicted = self.group.concatenate(model.predict(cross.checks.coords[mine.start : mine.stop]))
        model.run.update(fit=1 - cross.checks.error(predicted), fit_is_exact=False)
        met = (
            self.asked.error is not None
            and cross.error <= self.asked.error
            and 1 - model.run.fit <= self.asked.error
        )
        model.run["stop"] = "converged" if met and stop not in EARLY_STOPS else stop or model.run.stop
        return model

    def _from_entries(
        self, entries: RandomEntries, cross: growth.Cross, train: ModelTensor
    ) -> Factorization | None:
        """None if there are too few values left, or too little memory."""
        network = wanted_network(self.x.shape, self.asked)[1]
        if self.asked.error is not None:
            network = entries.first_network(train, 2 * cross.error, self.asked)
        if self.x.nnz <= min(2 * entries.count_for(network), self.cache.budget or math.inf):
            return fitted(self.x.computed(), self.last())
        if not entries.count_for(network):
            return None
        if self.asked.error is not None:
            return entries.with_ranks_chosen(train, network, lambda: self.inner)
        drawn = entries.drawn(network)
        return fit_draws(drawn, self.last(), self._start_from(train))


def _report(evaluations: int, rank: int, error: float) -> None:
    print(f"{evaluations:,} values: rank {rank}, error about {error:.1e}", file=sys.stderr, flush=True)


def _files(options: Options, is_sampled: bool) -> tuple[Path | None, Path | None]:
    """The files of the values and of the sweeps. The main one has the checkpoint's own name."""
    if (path := options.checkpoint) is None:
        return None, None
    return (Path(f"{path}.values"), Path(path)) if is_sampled else (Path(path), Path(f"{path}.sweeps"))


def fit_function(function: FunctionTensor, options: Options) -> Factorization:
    if function.nnz > MOST_ENTRIES:
        raise InputError("a function may have at most 1e300 entries, so that its norm is a number")
    x, group = CachedFunction(function, options.max_evaluations), function.group
    options.objective.entries(x)  # it refuses what needs stored entries
    if options.normalize is not None:
        raise InputError("normalize needs stored entries, not a FunctionTensor")
    resumes = (
        options.checkpoint is not None and group.broadcast(content_of(options.checkpoint)) == "checkpoint"
    )
    chooses = options.parts.adaptive and options.samples is None and not resumes
    is_sampled = not chooses or (x.nnz > TINY and merges_modes(wanted_network(x.shape, options)[1]))
    if not is_sampled and options.error is not None:
        direct.require_own_start(options)
    values_file, sweeps_file = _files(options, is_sampled)
    with ExitStack() as stack:
        stack.enter_context(signals.deferred())
        if values_file is not None:
            stack.enter_context(keeping_values(values_file, x.cache))
        fit = _FunctionFit(x, options, sweeps_file)
        try:
            model = fit.sampled(resumes) if is_sampled else fit.automatic()
        except OutOfValues:
            raise InputError(
                f"max_evaluations={options.max_evaluations} is too few to start this fit"
            ) from None
    run, seconds = model.run, group.max(time.monotonic() - fit.began)
    assert run is not None
    counted = sum(run.seconds.get(phase, 0) for phase in run.seconds if phase not in ("sample", "solve"))
    run.seconds["start"] = run.seconds.get("start", 0) + max(0, seconds - counted)
    run.update(evaluations=x.cache.evaluations, error=options.error, method=options.method)
    run["checkpoint"] = str(options.checkpoint) if options.checkpoint and run.stop in EARLY_STOPS else None
    if options.error is not None and run.stop in _WHY_NOT and group.process == 0:
        logging.getLogger("dtn").warning(
            f"the error is about {1 - run.fit:.2g} after {run.evaluations:,} values, "
            f"and {options.error:g} was not reached: {_WHY_NOT[run.stop]}"
        )
    return model
