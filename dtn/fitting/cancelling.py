"""The penalty that keeps CP's components from growing large and cancelling each other.

A component that the others cancel pays for its squared norm. One that they do not cancel pays nothing,
and so is not biased. The price follows the squared error that is left, so it vanishes on exact data.
"""

import math
from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array

PRICE = (
    0.06  # components as large as the tensor may cancel only if that lowers the squared error by this share
)
TOLERATED_RATIO = 1.15
SURCHARGE_SLOPE = 40
MOST_SURCHARGE = 12  # with no limit, exact data whose components do cancel could not be reached


def weight_for(fit: float) -> float:
    """The penalty's weight for a model with this fit."""
    return PRICE * min(1 - fit, 1.0) ** 2


def cancelled_shares(grams: Sequence[Array]) -> Array:
    """From the factors' Gram matrices: for each component, how much of it the others cancel, from 0 to 1."""
    overlaps = np.prod(grams, axis=0)
    squares = overlaps.diagonal()
    return np.minimum(-np.minimum(overlaps, 0).sum(axis=1), squares) / np.where(squares > 0, squares, 1)


def _surcharge(grams: Sequence[Array]) -> float:
    """The price rises with ‖weights‖ / ‖model‖, since a nearly exact fit would otherwise pay too little."""
    overlaps = np.prod(grams, axis=0)
    ratio = math.sqrt(overlaps.trace() / overlaps.sum()) if overlaps.sum() > 0 else 1.0
    return float(np.clip(1 + SURCHARGE_SLOPE * (ratio - TOLERATED_RATIO), 1, MOST_SURCHARGE))


def column_ridges(grams: Sequence[Array], factor: int, weight: float) -> Array:
    """The penalty as a ridge on each column of one factor."""
    others = [gram.diagonal() for number, gram in enumerate(grams) if number != factor]
    return weight * _surcharge(grams) * cancelled_shares(grams) * np.prod(others, axis=0)
