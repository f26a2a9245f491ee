"""Comparing the components of two CP models. Every process makes every call."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.alignment import matching_modes, moved_core, on_group
from dtn.networks.contraction import product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization


def require_cp(model: Factorization, what: str) -> None:
    if model.kind != "cp":
        raise InputError(f"{what} is defined for CP models, not for {model.kind}")


def column_norms(model: Factorization) -> Array:
    """(modes, rank): the norms of the columns of a CP or PITF model's factors."""
    squares = [np.einsum("ia,ia->a", c.values, c.values, dtype=np.float64) for c in model.cores[:-1]]
    return np.sqrt(model.group.sum(np.array(squares)))


def some_terms(model: Factorization, terms: list[int]) -> Factorization:
    """The sum of these terms of a CP model, none of which counts as an offset."""
    cores = [Core(core.values[..., terms], core.positions, core.bounds) for core in model.cores]
    network = replace(model.network, ranks=dict.fromkeys(model.network.ranks, len(terms)))
    return replace(model, network=network, cores=cores, objective=replace(model.objective, offsets=False))


def factor_match(
    a: Factorization, b: Factorization, weights: bool = True, modes: Sequence[int] | None = None
) -> float:
    """The mean likeness of the best pairing of components in a's `modes`, as `dtn.factor_match` has it."""
    from scipy.optimize import linear_sum_assignment

    for model in (a, b):
        require_cp(model, "the factor match score")
    group = b.group if b.group.size > a.group.size else a.group
    a, b = on_group(a, group), on_group(b, group)
    norms = [column_norms(a), column_norms(b)]
    sizes = [abs(m.cores[-1].values) * n.prod(axis=0) for m, n in zip((a, b), norms, strict=True)]
    likeness = np.outer(sizes[0] > 0, sizes[1] > 0).astype(np.float64)
    modes_of_b = matching_modes(b, a)
    for mode in range(len(a.axes)) if modes is None else modes:
        ours, other = a.cores[mode], modes_of_b[mode]
        assert ours.positions is not None
        theirs = moved_core(b.cores[other], [b.axes[other]], [a.axes[mode]], group)
        inner = group.sum(product(np.asarray(ours.values, np.float64).T, theirs.rows(ours.positions, group)))
        lengths = np.outer(norms[0][mode], norms[1][other])
        likeness *= np.minimum(abs(inner) / np.where(lengths > 0, lengths, 1), 1)
    if weights:
        larger = np.maximum.outer(*sizes)
        likeness *= np.minimum.outer(*sizes) / np.where(larger > 0, larger, 1)
    likeness[np.outer(sizes[0] == 0, sizes[1] == 0)] = 1
    return float(likeness[linear_sum_assignment(likeness, maximize=True)].mean())
