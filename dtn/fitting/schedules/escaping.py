"""What `auto` does, between its exact sweeps, against swamps, local minima and cancelling components."""

import math
from dataclasses import dataclass, replace

from dtn.fitting import cancelling
from dtn.fitting.schedules.exact import Schedule, Verdict, least_gain
from dtn.fitting.schedules.exchange import Exchange
from dtn.fitting.schedules.search import Search
from dtn.fitting.stage import Move, Penalty, Stage

ESCAPE_EVERY = 10  # exact sweeps
ROUNDING = 1e-7  # a fit comes from squared norms, so it cannot show a smaller error
FRAGILE = 1e-3  # below this error, the rounding in a solve can undo what a search has found


@dataclass
class Escaping(Schedule):
    """It tries to escape every few sweeps, and a fit has converged only once that does not help."""

    exchanges: bool = False  # whether components of CP may be replaced
    deters_cancelling: bool = False
    cancelling: float = 0.0  # that penalty's weight, from the last fit
    search_below: float = 0.0  # the relative error below which a fit gets a `Search`; infinite if it is small
    waited: int = 0  # sweeps since the last try to escape
    in_search: bool = False  # the present sweep is a search
    searched_fit: float | None = None  # the best fit after a search

    @property
    def penalty(self) -> Penalty:
        return replace(self.given, cancelling=self.cancelling * self.deters_cancelling)

    @property
    def exchange(self) -> Exchange:
        return Exchange()

    @property
    def _may_search(self) -> bool:
        return self.fit is not None and 1 - self.fit < self.search_below

    def _with_escape(self, stage: Stage, left: int) -> Stage:
        """The stage, or a try to escape in its place, if one is due and sweeps are left to follow it."""
        # A loose fit gains from an exchange at once. A close one needs sweeps to settle its last digits.
        settling = 0 if self.may_end_in_float32 else 3
        if self.waited < ESCAPE_EVERY or left < settling or not (self.exchanges or self._may_search):
            return stage
        self.waited = 0
        self.in_search = self._may_search
        moves: tuple[Move, ...] = (self.exchange,) if self.exchanges else ()
        if not self.in_search:
            return replace(stage, relaxation=0.0, moves=moves)
        search = Search(self.searched_fit is None, self.deters_cancelling, stage.holds_out)
        # A search moves every core, and to more digits than their normal equations would.
        return replace(stage, dtype="float64", moves=(*moves, search), solves=False)

    def _verdict(self, fit: float, flat: bool, tol: float) -> Verdict:
        """`flat` says that the sweep gained too little to count."""
        self.cancelling = cancelling.weight_for(fit)
        if self.in_search:
            self.in_search = False
            gain = fit - (-math.inf if self.searched_fit is None else self.searched_fit)
            self.searched_fit = fit if gain > 0 else self.searched_fit
            self.waited = 1
            settled = flat or gain < least_gain(fit, tol) or 1 - fit < ROUNDING
            return Verdict(settled and bool(tol), keep=gain > 0 and 1 - fit < FRAGILE)
        if flat and self.search_below < math.inf:  # a large fit gets a search only while it is slow
            self.search_below = 0.0
        untried = self.waited > 0 and (self.exchanges or self._may_search)
        self.waited = ESCAPE_EVERY if flat else self.waited + 1
        return Verdict(flat and not untried)
