"""The penalty that keeps CP's components from growing large and cancelling each other.

A component that the others cancel pays for its squared norm. One that they do not cancel pays nothing,
and so is not biased. The price follows the squared error that is left, so it vanishes on exact data.
"""

from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array

PRICE = (
    0.06  # components as large as the tensor may cancel only if that lowers the squared error by this share
)


def weight_for(fit: float) -> float:
    """The penalty's weight for a model with this fit."""
    return PRICE * min(1 - fit, 1.0) ** 2


def cancelled_shares(grams: Sequence[Array]) -> Array:
    """From the factors' Gram matrices: for each component, how much of it the others cancel, from 0 to 1."""
    overlaps = np.prod(grams, axis=0)
    squares = overlaps.diagonal()
    return np.minimum(-np.minimum(overlaps, 0).sum(axis=1), squares) / np.where(squares > 0, squares, 1)


def column_ridges(grams: Sequence[Array], factor: int, weight: float) -> Array:
    """The penalty as a ridge on each column of one factor."""
    others = [gram.diagonal() for number, gram in enumerate(grams) if number != factor]
    return weight * cancelled_shares(grams) * np.prod(others, axis=0)
