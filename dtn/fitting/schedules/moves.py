"""What a schedule can do to the model between sweeps. Every process makes every call."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dtn.fitting.starts.fresh import fresh_start
from dtn.networks import scales

if TYPE_CHECKING:
    from dtn.fitting.parts import Parts, State

WEAK, REVIVED = 0.1, 0.3  # of a column's usual size


def return_to_best(parts: "Parts", state: "State") -> None:
    assert state.best is not None
    state.model = state.best
    state.best = state.best_fit = None


@dataclass(frozen=True)
class Restart:
    """Begin again from random numbers, which differ for each attempt."""

    attempt: int
    signed: bool

    def __call__(self, parts: "Parts", state: "State") -> None:
        objective = parts.objective
        name = "centred" if self.signed and not objective.roles.nonnegative else "random"
        state.model = fresh_start(objective, state.model, name, objective.seed + (self.attempt << 24))


def revive(parts: "Parts", state: "State") -> None:
    """Enlarge the components that one ridge has shrunk away. They would be slow to come back."""
    model, objective = state.model, parts.objective
    bond, roles = model.network.bonds(0), objective.roles
    for core in sorted(set(roles.free) - set(roles.anchors)):
        usual = objective.entry_size(model.network) * math.sqrt(objective.source.sizes[core])
        norms = scales.slice_norms(model, core, bond).clip(1e-200)
        special = roles.ones.get(core, np.False_) | roles.offsets.get(core, np.False_)
        scales.rescale(
            model, core, bond, np.where((norms < WEAK * usual) & ~special, REVIVED * usual / norms, 1)
        )
