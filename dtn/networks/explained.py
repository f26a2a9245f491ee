"""Looking up the share of each slice that a fit explained. Every process makes every call."""

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.factorization import Factorization
from dtn.parallel import memory

HARDLY_EXPLAINED = 0.25  # at this share, a slice and the model's version of it can be 60 degrees apart


def explained_at(model: Factorization, mode: int, positions: Array) -> Array | None:
    """The shares at some positions, or None if the model has none. An empty slice has a share of 0."""
    if model.explained is None:
        return None
    return model.explained[mode].rows(positions, model.group).astype(np.float64)


def explained_in_mode(model: Factorization, mode: int) -> Array:
    """The share at every position, or NaN where the slice was empty."""
    if model.explained is None:
        raise InputError(
            "this model does not say how well it explains each slice: it was not fitted by this version "
            "of dtn, or its fit made no last pass over the data. `anomalies(x, mode, by='relative')` gives "
            "each slice's residual in any data"
        )
    with model.group.agreed():
        memory.require(model.group, 24 * model.shape[mode], f"a number for each label of {model.modes[mode]}")
    stored = model.explained[mode].gather(model.group)
    shares = np.full(model.shape[mode], np.nan)
    shares[np.asarray(stored.positions)] = stored.values
    return shares
