"""The Poisson likelihood of counts, whose means are the model's values. Every process makes every call."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.objectives.base import Objective
from dtn.fitting.objectives.known import OverKnown
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.counts import Counts, summed_design
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.schedules.likelihood import Likelihood
from dtn.fitting.stage import Penalty, Progress, Stage
from dtn.kernels import counts
from dtn.layouts import SparseSource, Tensor
from dtn.layouts.entry_batches import DesignRows, fetched_rows, sum_by_root, sum_over_entries
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.sampling.sketch import Sketch
from dtn.tensors.dense import DenseTensor


def _saturated(values: Array) -> float:
    """The log-likelihood of a model that equals these counts, less a constant."""
    positive = values[values > 0]
    return float(positive @ np.log(positive) - positive.sum())


def _lacking(values: Array, rates: Array) -> float:
    return _saturated(values) - values @ np.log(rates.clip(counts.LEAST_RATE)) + rates.sum()


def _require_counts(entries: Any) -> Any:
    if (least := entries.group.min(float(entries.values.min(initial=0)))) < 0:
        raise InputError(f"loss='poisson' needs counts, but the tensor holds {least:g}")
    return entries


class Poisson(Objective):
    """Over every entry, zeros included, at a cost that follows the nonzeros."""

    source: SparseSource
    by_entry = "loss='poisson'"
    is_nonnegative = True
    moves_rows = True

    @classmethod
    def entries(cls, x: Tensor) -> Any:
        stored = super().entries(x)
        return _require_counts(
            x.entries_where(lambda slab: slab != 0) if isinstance(x, DenseTensor) else stored
        )

    def schedule(self, network: Network) -> Schedule:
        return self.settled_schedule(Penalty(float(self.options.ridge or 0)))

    def settled_schedule(self, penalty: Penalty) -> Schedule:
        return Likelihood(given=penalty)

    def problem(self, model: Factorization, core: int, stage: Stage, sketch: Sketch | None) -> Problem:
        return Counts(self.source, model, core, stage, [self.source], absent_are_zero=True)

    @cached_property
    def _most_likely(self) -> float:
        return self.source.group.sum(_saturated(self.source.x.values))

    def _counts_times_log_rates(self, model: Factorization) -> float:
        mode = int(np.argmin(self.source.sizes))
        copy = self.source.rooted(mode)[0]
        own, *others = (fetched_rows(self.source, model, each) for each in copy.modes)

        def fill(entries: DesignRows, roots: slice, out: Array) -> None:
            span = slice(int(entries.starts[0]), int(entries.starts[-1]))
            ids, rates = tuple(column[span] for column in entries.ids), np.empty(span.stop - span.start)
            starts = entries.starts - entries.starts[0]
            counts.count_rates(starts, ids, entries.factors, own[roots], rates, (0,) * own.shape[1])
            out[0] = replace(copy, values=entries.values).decoded(span) @ np.log(rates, out=rates)

        design = Design.of(model, model.network.core_of(mode))
        return model.group.sum(float(sum_by_root(design, copy, others, np.zeros((len(own), 1)), fill).sum()))

    def measure(self, model: Factorization, stage: Stage, last: Problem | None = None) -> Progress:
        """The deviance is twice the log-likelihood that the model lacks, for each stored entry."""
        expected = summed_design(Design(model, list(range(len(model.cores))), "")).item()
        lacking = self._most_likely - self._counts_times_log_rates(model) + expected
        return Progress(self.source.fit(model), True, max(0.0, 2 * lacking / self.source.entries_stored))


class PoissonOverKnown(OverKnown):
    is_nonnegative = True

    @classmethod
    def entries(cls, x: Tensor) -> Any:
        return _require_counts(super().entries(x))

    @property
    def error_weight(self) -> float:
        return 1 / self.source.mean  # a count's variance is its mean

    def problem(self, model: Factorization, core: int, stage: Stage, sketch: Sketch | None) -> Problem:
        parts = self.source.fitted_parts(stage.holds_out)
        return Counts(self.source, model, core, stage, parts, absent_are_zero=False)

    def measure(self, model: Factorization, stage: Stage, last: Problem | None = None) -> Progress:
        parts = self.source.fitted_parts(stage.holds_out)
        lacking = sum_over_entries(parts, model, _lacking)
        deviance = 2 * lacking / sum(part.entries_stored for part in parts)
        return replace(super().measure(model, stage, last), deviance=deviance)
