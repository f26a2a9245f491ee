"""Comparing the components of two CP models. Every process makes every call."""

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.alignment import aligned, on_group
from dtn.networks.contraction import product
from dtn.networks.factorization import Factorization


def require_cp(model: Factorization, what: str) -> None:
    if model.kind != "cp":
        raise InputError(f"{what} is defined for CP models, not for {model.kind}")


def column_norms(model: Factorization) -> Array:
    """(modes, rank): the norms of the columns of a CP or PITF model's factors."""
    squares = [np.einsum("ia,ia->a", c.values, c.values, dtype=np.float64) for c in model.cores[:-1]]
    return np.sqrt(model.group.sum(np.array(squares)))


def factor_match(a: Factorization, b: Factorization, weights: bool = True) -> float:
    """The mean likeness of the best pairing of components, as `dtn.factor_match` describes it."""
    from scipy.optimize import linear_sum_assignment

    for model in (a, b):
        require_cp(model, "the factor match score")
    a = on_group(a, b.group) if b.group.size > a.group.size else a
    norms = [column_norms(a), column_norms(b)]
    sizes = [abs(m.cores[-1].values) * n.prod(axis=0) for m, n in zip((a, b), norms, strict=True)]
    likeness = np.outer(sizes[0] > 0, sizes[1] > 0).astype(np.float64)
    moved = aligned(b, a)
    for number, core in enumerate(moved.cores[:-1]):
        mode = moved.network.modes(number)[0]
        ours = a.cores[mode]
        assert ours.positions is not None
        inner = a.group.sum(
            product(np.asarray(ours.values, np.float64).T, core.rows(ours.positions, a.group))
        )
        lengths = np.outer(norms[0][mode], norms[1][number])
        likeness *= np.minimum(abs(inner) / np.where(lengths > 0, lengths, 1), 1)
    if weights:
        larger = np.maximum.outer(*sizes)
        likeness *= np.minimum.outer(*sizes) / np.where(larger > 0, larger, 1)
    likeness[np.outer(sizes[0] == 0, sizes[1] == 0)] = 1
    return float(likeness[linear_sum_assignment(likeness, maximize=True)].mean())
