"""Tensors with a planted model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtn.api.model import Model
from dtn.api.models import wrap
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory
from dtn.parallel.launch import group_of
from dtn.parallel.routing import scattered_owners
from dtn.tensors.planted import Component, planted
from dtn.tensors.sparse import SparseTensor


def generate(
    shape: Sequence[int],
    rank: int,
    nnz: int,
    *,
    noise: float = 0.1,
    skew: float = 1.0,
    heaviest: float = 0.0,
    seed: int = 0,
    comm: Any = None,
) -> tuple[SparseTensor, Model]:
    """A tensor of about `nnz` nonzeros, and the CP model with sparse, positive factors that it was made from.

    Each nonzero of the model is multiplied by 1 + `noise` times a standard normal number. A column has
    row i with a chance of about (i + 1) ** -skew. With `heaviest`, the first slice of the first mode
    holds that share of the nonzeros. The result does not depend on the number of processes.
    Every process makes this call.

    >>> planted, truth = dtn.generate((40, 30, 20), rank=3, nnz=500, noise=0)
    >>> round(truth.score(planted), 3)
    1.0
    """
    options: dict[str, Any] = {"noise": noise, "skew": skew, "heaviest": heaviest, "seed": seed}
    x, components = planted(shape, rank, nnz, **options, group=group_of(comm))
    return x, planted_model(x, components)


def planted_model(x: SparseTensor, components: list[Component]) -> Model:
    """Every process makes this call."""
    group, rank, cores = x.group, len(components), []
    for mode in range(len(x.axes)):
        rows = np.concatenate([component.rows[mode] for component in components])
        values = np.concatenate([component.values[mode] for component in components])
        columns = np.repeat(np.arange(rank), [len(component.rows[mode]) for component in components])
        mine = scattered_owners(rows, group.size) == group.process
        positions, places = np.unique(rows[mine], return_inverse=True)
        with group.agreed():
            memory.require(group, 8 * rank * len(positions) * len(x.axes), "the planted model")
        factor = np.zeros((len(positions), rank))
        factor[places, columns[mine]] = values[mine]
        cores.append(Core(factor, positions))
    terms, output, bond = named_terms("cp", len(x.axes))
    cores.append(Core(np.array([component.weight for component in components])))
    return wrap(Factorization("cp", Network((*terms, bond), output, {bond: rank}), cores, x.axes, group))
