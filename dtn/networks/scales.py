"""Moving scale between cores without changing the tensor that they make. Every process makes every call."""

from collections.abc import Mapping, Sequence

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization


def with_matrix(core: Core, matrix: Array) -> Core:
    """A core with the same rows and shape, and these values."""
    return Core.from_padded(
        padded_copy(matrix), core.values.shape[core.positions is not None :], core.positions
    )


def column_sums(model: Factorization, core: int) -> Array:
    held = model.cores[core]
    sums = held.derived("sums", lambda: np.einsum("ir->r", held.matrix, dtype=float))
    return sums if held.positions is None else model.group.sum(sums)


def column_means(model: Factorization, core: int) -> Array:
    """Over the rows that the core holds."""
    return column_sums(model, core) / max(1, model.group.sum(len(model.cores[core].values)))


def slice_norms(model: Factorization, core: int, bond: str) -> Array:
    """The norm of a core's slice at each index of a bond."""
    values, axis = model.cores[core].values, model.network.stored(core).index(bond)
    squares = np.einsum(values, range(values.ndim), values, range(values.ndim), [axis], dtype=float)
    return np.sqrt(squares if model.cores[core].positions is None else model.group.sum(squares))


def rescale(model: Factorization, core: int, bond: str, scales: Array) -> None:
    old, letters = model.cores[core], model.network.stored(core)
    values = old.values * scales.reshape([-1 if x == bond else 1 for x in letters]).astype(old.values.dtype)
    model.cores[core] = with_matrix(old, values.reshape(old.matrix.shape))


def balance(
    model: Factorization, cores: Sequence[int], ones: Mapping[int, Array], slack: float = 1.0
) -> None:
    """Give these cores equal norms at each index of each bond, which is where a ridge costs least.

    Columns in `ones` stay as they are, and so does a bond that is within a factor `slack` of balance.
    """
    network = model.network
    for bond, rank in network.ranks.items():
        if len(joined := [core for core in cores if bond in network.bonds(core)]) < 2:
            continue
        norms = np.array([slice_norms(model, core, bond) for core in joined])
        moving = ~np.array([ones.get(core, np.zeros(rank, bool)) for core in joined]) & norms.all(axis=0)
        logs = np.log(np.where(moving, norms, 1))
        shifts = np.where(moving, logs.sum(axis=0) / moving.sum(axis=0).clip(1) - logs, 0)
        if abs(shifts).max() > np.log(slack):
            for core, shift in zip(joined, shifts, strict=True):
                rescale(model, core, bond, np.exp(shift))


def anchor(
    model: Factorization, cores: Sequence[int], anchors: Sequence[int], ones: Mapping[int, Array]
) -> None:
    """In CP, bring the anchors' columns to a root mean square of one, and balance the other cores."""
    bond, others = model.network.bonds(0), [core for core in cores if core not in anchors]
    for core in anchors:
        if core in cores and others:
            sizes = (
                slice_norms(model, core, bond) / max(1, model.group.sum(len(model.cores[core].values))) ** 0.5
            )
            kept = (sizes == 0) | ones.get(core, False) | ones.get(others[0], False)
            rescale(model, core, bond, 1 / np.where(kept, 1, sizes))
            rescale(model, others[0], bond, np.where(kept, 1, sizes))
    balance(model, others, ones)
