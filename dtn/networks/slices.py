"""The size of each of a model's slices, from its cores alone."""

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import contract, primed, product
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads


def environment(model: Factorization, core: int) -> Array:
    """H, such that the part of the model that a row u of this core makes has the squared norm uᵀHu.

    Every process makes this call.
    """
    bonds, width = model.network.bonds(core), model.network.width(core)
    others = [operand for other in range(len(model.cores)) if other != core for operand in model.gram(other)]
    return contract(others, bonds + primed(bonds)).reshape(width, width)


def squared_norms(model: Factorization, core: int) -> Array:
    """(this process's rows, sizes of the core's later data modes): the model's squared norm at each.

    Every process makes this call.
    """
    values, metric = model.cores[core].values, environment(model, core)
    rows = values.reshape(-1, len(metric))
    spans = threads.spans(len(rows), BATCH_ENTRIES // len(metric))
    squares = np.concatenate([np.vecdot(product(rows[span], metric), rows[span]) for span in spans])
    return np.maximum(squares, 0).reshape(values.shape[: len(model.network.modes(core))])


def slice_squares(model: Factorization, mode: int) -> tuple[Array, Array]:
    """Positions in a mode, and this process's part of the squared norm of each one's slice.

    Every process makes this call.
    """
    core = model.network.core_of(mode)
    squares, axis = squared_norms(model, core), model.network.modes(core).index(mode)
    positions = np.arange(model.shape[mode]) if axis else model.cores[core].positions
    assert positions is not None
    return positions, squares.sum(axis=tuple(other for other in range(squares.ndim) if other != axis))
