"""Objectives over the known entries, some of them held out. Every process makes every call."""

import math
from collections.abc import Sequence
from typing import Any

from dtn.errors import InputError
from dtn.fitting.objectives.base import Objective
from dtn.fitting.options import Options
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.rows import KnownEntries, RowGrams
from dtn.fitting.schedules.choice import may_cancel
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.schedules.ridge_search import LOOSE, STIFF, Attempt, RidgeSearch
from dtn.fitting.schedules.search import search_below
from dtn.fitting.slice_sums import data_totals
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
from dtn.tensors.sparse import SparseTensor

FEW_KNOWN = 0.25  # of the entries, without the empty slices
MEANS_EXPLAIN = 0.02  # of the known entries' squared norm
# PITF's terms have two factors, which come back smoothly as the ridge falls. CP has more local minima.
ATTEMPTS = {"pitf": [STIFF], "cp": [LOOSE, STIFF, LOOSE, LOOSE, LOOSE, LOOSE]}


def _require_something_to_complete(known: SparseTensor) -> None:
    """A list of facts or events has a one at nearly every entry, and a constant model would fit it best."""
    share = known.group.sum(int((known.values == 1).sum())) / max(1, known.nnz)
    rows_were_counted = "modes" in known.read_options and "value" not in known.read_options
    if known.nnz < math.prod(known.shape) and (share == 1 or (rows_were_counted and share > 0.5)):
        raise InputError(
            f"{share:.0%} of the known entries are 1, so missing=True would predict 1 everywhere. "
            "To rank the entries that are absent, fit with loss='softmax' and a target mode "
            "(--loss softmax --target MODE); if the table has a column of values, name it with --value"
        )


class OverKnown(Objective):
    """Any loss over the known entries. Their held-out squared error steers the search for a ridge."""

    source: KnownSource
    by_entry = "missing=True"

    @classmethod
    def entries(cls, x: Tensor) -> Any:
        return super().entries(x).known()

    @classmethod
    def source_of(cls, entries: Any, groups: list[list[int]], seed: int | None) -> Source:
        if seed is not None:  # a fit; a few new slices for `project` may well be all ones
            _require_something_to_complete(entries)
        return KnownSource(entries, groups, seed)

    @property
    def default_start(self) -> str:
        """With zeros for the unknown entries, the singular vectors still show the signs of the factors."""
        return "svd" if self.options.parts.adaptive and not self.roles.has_offsets else "random"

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
        source, roles, options = self.source, self.roles, self.options
        sizing.usable_norm(source.norm)
        known_share = source.entries_stored / math.prod(source.x.shape)
        escapes = not self.is_nonnegative and options.parts.adaptive and options.ridge is None
        # A search fills the unknown entries in, which only works if they are the minority.
        searches = escapes and options.is_fresh and known_share >= 0.5 and not roles.has_offsets
        small = searches and search_below(source, network, roles.nonnegative) == math.inf
        return RidgeSearch(
            given=Penalty(float(self.options.ridge or 0)),
            plan=self._attempts(),
            may_vary=self.options.ridge is None,
            revives=self.family.has_components,
            spread=self.source.spread,
            ridge_unit=self.error_weight / self.entry_size(network) ** 2,
            can_hold_out=len(source.parts) > 1,
            nothing_unknown=known_share == 1,
            search_below=math.inf if small else 0.0,
            deters_cancelling=escapes and may_cancel(network, roles, options),
        )

    def balance(self, model: Factorization, stage: Stage) -> None:
        scales.anchor(model, self.roles.free, self.roles.anchors, self.roles.ones)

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


class SquaredOverKnown(OverKnown):
    @classmethod
    def takes_offsets(cls, source: Source, options: Options) -> bool:
        """By default only as for ratings: few entries are known, and the slices' means matter."""
        assert isinstance(source, KnownSource)
        if options.offsets is not None or options.normalize is not None:
            return bool(options.offsets)
        if source.entries_stored > FEW_KNOWN * math.prod(source.sizes):
            return False
        for mode in range(len(source.x.shape)):
            counts, sums, squares = data_totals(source.x, mode)[1].T
            # Of values with no mean, a slice's own mean would explain one square's worth.
            if source.group.sum(float(((sums**2 - squares) / counts).sum())) > MEANS_EXPLAIN * source.norm**2:
                return True
        return False

    @classmethod
    def anchors(cls, options: Options, family: Family, shape: Sequence[int]) -> list[int]:
        """A ridge on three or more factors either kills a component or hardly shrinks it.

        On two it shrinks smoothly. So where CP chooses its own ridge, only the two longest modes bear it.
        """
        if family.kind != "cp" or options.ridge is not None or options.fixed:
            return []
        return sorted(sorted(range(len(shape)), key=lambda mode: -shape[mode])[2:])

    def problem(self, model: Factorization, core: int, stage: Stage, sketch: Sketch | None) -> Problem:
        if model.network.modes(core):
            return RowGrams(self.source, model, core, stage, self.roles)
        return KnownEntries(self.source, model, core, stage)
