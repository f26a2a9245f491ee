"""The squared error over the known entries, some of them held out. Every process makes every call."""

import math
from collections.abc import Sequence
from typing import Any

from dtn.fitting.objectives.base import Objective
from dtn.fitting.options import Options
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.rows import KnownEntries, RowGrams
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.schedules.ridge_search import LOOSE, STIFF, Attempt, RidgeSearch
from dtn.fitting.stage import Penalty, Progress, Stage
from dtn.fitting.starts import sizing
from dtn.layouts import Source, Tensor
from dtn.layouts.entry_batches import squared_error
from dtn.layouts.known import KnownSource
from dtn.networks import scales
from dtn.networks.factorization import Factorization
from dtn.networks.families import Family
from dtn.networks.network import Network
from dtn.sampling.sketch import Sketch

# PITF's terms have two factors, which come back smoothly as the ridge falls. CP has more local minima.
ATTEMPTS = {"pitf": [STIFF], "cp": [LOOSE, STIFF, LOOSE, LOOSE, LOOSE, LOOSE]}


class SquaredOverKnown(Objective):
    source: KnownSource
    by_entry = "missing=True"
    takes_offsets = True
    default_start = "random"

    @classmethod
    def entries(cls, x: Tensor) -> Any:
        return super().entries(x).known()

    @classmethod
    def source_of(cls, entries: Any, groups: list[list[int]], seed: int | None) -> Source:
        return KnownSource(entries, groups, seed)

    @classmethod
    def anchors(cls, options: Options, family: Family, shape: Sequence[int]) -> list[int]:
        """A ridge on three or more factors either kills a component or hardly shrinks it.

        On two it shrinks smoothly. So where CP chooses its own ridge, only the two longest modes bear it.
        """
        if family.kind != "cp" or options.ridge is not None or options.fixed:
            return []
        return sorted(sorted(range(len(shape)), key=lambda mode: -shape[mode])[2:])

    def entry_size(self, network: Network) -> float:
        """The size of random entries with which the model would vary as much as the data."""
        source, roles = self.source, self.roles
        size = source.spread if roles.has_offsets else self.norm / math.sqrt(source.entries_stored)
        factors = self.family.factors_in_term(network) - len(roles.anchors)
        return (size / math.sqrt(math.prod(network.ranks.values()))) ** (1 / factors)

    def sized(self, start: Factorization) -> Factorization:
        return sizing.with_entry_size(start, self.entry_size(start.network), self.roles, self.source.mean)

    @property
    def error_weight(self) -> float:
        """How much of the loss one squared error makes."""
        return 1.0

    def _attempts(self) -> list[Attempt]:
        if not self.options.is_fresh:  # a model goes on from where its own search ended
            return [Attempt(*self.options.init.objective.search or LOOSE)]
        return ATTEMPTS.get(self.family.kind, [LOOSE, STIFF]) if self.options.ridge is None else [LOOSE]

    def schedule(self, network: Network) -> Schedule:
        sizing.usable_norm(self.source.norm)
        return RidgeSearch(
            given=Penalty(float(self.options.ridge or 0)),
            plan=self._attempts(),
            may_vary=self.options.ridge is None,
            revives=self.family.has_components,
            spread=self.source.spread,
            ridge_unit=self.error_weight / self.entry_size(network) ** 2,
            searching=len(self.source.parts) > 1,
        )

    def balance(self, model: Factorization, stage: Stage) -> None:
        scales.anchor(model, self.roles.free, self.roles.anchors, self.roles.ones)

    def problem(self, model: Factorization, core: int, stage: Stage, sketch: Sketch | None) -> Problem:
        if model.network.modes(core):
            return RowGrams(self.source, model, core, stage, self.roles)
        return KnownEntries(self.source, model, core, stage)

    def measure(self, model: Factorization, stage: Stage, last: Problem | None = None) -> Progress:
        """While entries are held out, the fit is over the others, and so it is not called exact."""
        fitted, norm = self.source.fitted_parts(stage.holds_out), self.source.fitted_norm(stage.holds_out)
        if (fit := last.fit() if last else None) is None:
            fit = 1 - math.sqrt(squared_error(fitted, model)) / norm
        held = self.source.parts[-1]
        return Progress(
            fit,
            fit_is_exact=not stage.holds_out,
            held_out_error=math.sqrt(squared_error([held], model) / held.entries_stored)
            if stage.holds_out
            else None,
            fitted_error=(1 - fit) * norm / math.sqrt(sum(part.entries_stored for part in fitted)),
        )
