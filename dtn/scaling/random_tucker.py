"""A Tucker model with a large core, for measuring the cost of pair queries."""

import numpy as np

from dtn.networks.alignment import on_group
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.similarity.slabs import LEAST_ENTRIES
from dtn.tensors.axes import plain_axes


def random_tucker(rank: int, order: int, size: int, seed: int, group: Group) -> Factorization:
    """The same model on any number of processes, for pair queries only: a process fills just its slab."""
    axes, (terms, output, bonds) = plain_axes([size] * order), named_terms("tucker", order)
    with group.agreed():
        memory.require(group, 8 * rank**order * max(1, 4 / group.size), f"a core of {rank}^{order} entries")
    core = np.zeros((rank,) * order)  # pages that are never touched take no memory
    for row in range(rank) if core.size < LEAST_ENTRIES else group.share(rank):
        np.random.default_rng([seed, 1, row]).standard_normal(out=core[row])
    random = np.random.default_rng([seed, 2])
    cores = [Core(core), *(Core(random.standard_normal((size, rank)), np.arange(size)) for _ in axes)]
    network = Network(terms, output, dict.fromkeys(bonds, rank))
    return on_group(Factorization("tucker", network, cores, axes, Group(cores=group.cores)), group)
