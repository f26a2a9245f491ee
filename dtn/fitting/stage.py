"""What a schedule asks of one sweep, and what it is told afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Move = Callable[[Any, Any], None]  # it gets the fit's `Parts` and `State`, and may change the state's model


@dataclass(frozen=True)
class Penalty:
    """The weights of the squared norms that are added to the loss."""

    ridge: float = 0.0
    offset_ridge: float = 0.0  # on the offsets' distance from their mean
    anchor_ridge: float = 0.0  # the same for the columns of `Roles.anchors`
    cancelling: float = 0.0  # on each component of CP that the others cancel; see `cancelling`


@dataclass(frozen=True)
class Stage:
    samples: int | None = None  # None: exact
    dtype: str = "float64"
    penalty: Penalty = Penalty()
    relaxation: float = 0.0  # how far to go past each solution, as a share of the step to it
    check: str | None = "exact"  # how the fit is found afterwards: "exact", "estimate" or not at all
    by_inclusion: bool = False  # see `sketch`
    holds_out: bool = False  # some known entries are left out of the solves, to judge the model by
    solves: bool = True  # False: the moves are the whole sweep
    origin: Move | None = None  # gives the sweep another model to begin from
    moves: tuple[Move, ...] = ()  # change the model before the solves


@dataclass(frozen=True)
class Progress:
    """How good a model is. The errors are root mean squares over known entries."""

    fit: float | None
    fit_is_exact: bool = False
    deviance: float | None = None
    held_out_error: float | None = None
    fitted_error: float = 0.0
    cost: float = 1.0  # of the sweep that made the model, over that of an exact sweep
