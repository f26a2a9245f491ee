"""A fit with unknown entries, which picks its ridge and its stopping point on held-out ones.

The ridge is a multiple of what a Gaussian prior would give: the noise's variance, taken from the held-out
error, over the variance of a core's entries. So it fades as the error does. When the search is over,
the best model takes in the held-out entries too. Every process makes every call.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dtn.fitting.constrained import scales
from dtn.fitting.constrained.completion import Completion, squared_error
from dtn.fitting.constrained.constraints import Constraints
from dtn.fitting.constrained.ridge_search import RidgeSearch
from dtn.fitting.constrained.steering import SteeredLoop
from dtn.fitting.loop import State
from dtn.layouts.known import KnownSource
from dtn.networks.factorization import Factorization, Record

OFFSET_PRIOR = 5.0  # the values' variance over that of one mode's offsets
RELAXATION = 0.8  # used once the error is below CLEAR of the values' spread; on noise it only overfits
CLEAR = 0.3
WEAK, REVIVED = 0.1, 0.3  # of a column's usual size


def entry_size(model: Factorization, source: KnownSource, constraints: Constraints) -> float:
    """The size of random entries with which the model would vary as much as the data."""
    size = source.spread if constraints.has_offsets else source.norm / math.sqrt(source.entries_stored)
    depth = 2 if model.kind == "pitf" else len(model.network.terms) - len(constraints.anchors)
    return (size / math.sqrt(math.prod(model.network.ranks.values()))) ** (1 / depth)


@dataclass(kw_only=True)
class HeldOutLoop(SteeredLoop):
    constraints: Constraints
    restart: Callable[["HeldOutLoop", Factorization, int], Factorization]  # the start of a later attempt

    @property
    def known(self) -> KnownSource:
        assert isinstance(self.source, KnownSource)
        return self.source

    def _error(self, model: Factorization) -> float:
        """The root mean square over the held-out entries, or over all if there are too few for that."""
        part = self.known.parts[-1]
        return math.sqrt(squared_error([part], model) / part.entries_stored)

    def _steer(self, model: Factorization, search: RidgeSearch) -> Completion:
        update, spread, given = self.update, self.known.spread, self.settings.ridge
        assert isinstance(update, Completion)
        if search.noise is None:
            search.noise = min(self._error(model), spread)
        (multiplier, stiffness), share = search.setting, (search.noise / spread) ** 2
        chosen = multiplier * (search.noise / entry_size(model, self.known, self.constraints)) ** 2
        update.ridge = chosen if given is None else float(given)
        update.offset_ridge = OFFSET_PRIOR * share * (given != 0)
        update.anchor_ridge = stiffness * multiplier * search.noise**2  # an anchor's entries are about one
        return update

    def _revive(self, model: Factorization) -> None:
        """A component that one ridge has shrunk away would be slow to come back under the next."""
        bond, rules = model.network.bonds(0), self.constraints
        for core in sorted(set(self.free) - set(rules.anchors)):
            usual = entry_size(model, self.known, rules) * math.sqrt(self.known.sizes[core])
            norms = scales.slice_norms(model, core, bond).clip(1e-200)
            weak = (norms < WEAK * usual) & ~(
                rules.ones.get(core, np.False_) | rules.offsets.get(core, False)
            )
            scales.rescale(model, core, bond, np.where(weak, REVIVED * usual / norms, 1))

    def before_solves(self, state: State) -> None:
        model, search = state.model, state.schedule
        assert isinstance(search, RidgeSearch)
        if self.constraints.anchors:
            scales.anchor(model, self.free, self.constraints.anchors, self.constraints.ones)
        else:
            scales.balance(model, self.free, self.constraints.ones)
        if model.kind in ("cp", "pitf") and search.searching and search.trial and not search.age:
            self._revive(model)

    def sweep(self, state: State, left: int) -> bool:
        search, source = state.schedule, self.known
        assert isinstance(search, RidgeSearch)
        if left <= self.settings.max_sweeps // 50 or len(source.parts) == 1:
            search.searching = False
        if state.best is not None and not search.searching:
            state.model, state.best, search.fit = state.best, None, None
            search.noise = min(search.held_out_error or 0.0, source.spread)
        elif search.searching and search.attempt and not search.trial and not search.age:
            state.model = self.restart(self, state.model, search.attempt)
        update, settling = (
            self._steer(state.model, search),
            not search.searching and search.sweeps_left is not None,
        )
        update.parts = 1 if search.searching else 2
        clear = (search.noise or 0) < CLEAR * source.spread
        update.relaxation = RELAXATION if left and clear and not settling else 0.0
        converged, entry = super().sweep(state, left), state.history[-1]
        entry.update(ridge=update.ridge, held_out_error=None, fit_is_exact=not search.searching)
        fitted = source.parts[0] if search.searching else source
        residual = (1 - entry.fit) * fitted.norm / math.sqrt(fitted.entries_stored)
        if search.searching:
            self._judge(state, search, residual)
            return False
        if search.sweeps_left is None:
            search.noise = min(search.noise or 0.0, residual)
            return converged
        search.sweeps_left -= 1
        return converged or (search.sweeps_left <= 0 and bool(self.settings.tol))

    def _judge(self, state: State, search: RidgeSearch, residual: float) -> None:
        with self.meter.phase("sweeps"):
            state.history[-1]["held_out_error"] = error = self._error(state.model)
        spread = self.known.spread
        if search.judge(error, residual, spread):
            state.best = replace(state.model, cores=list(state.model.cores))
            search.searching &= error >= self.settings.tol * spread

    def cut_short(self, state: State) -> tuple[Factorization, float]:
        model = state.best or state.model
        return model, 1 - math.sqrt(squared_error(self.known.parts, model)) / self.known.norm

    def findings(self, state: State) -> Record:
        search = state.schedule
        assert isinstance(search, RidgeSearch)
        update = self._steer(state.model, search)
        ridges = {"offset_ridge": update.offset_ridge, "anchor_ridge": update.anchor_ridge}
        return Record(
            super().findings(state) | ridges,
            held_out_error=search.held_out_error,
            search=search.best and list(search.best),
        )
