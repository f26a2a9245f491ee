"""Timing Tucker pair queries over the launched processes, for scaling studies."""

import time
from typing import Any

import numpy as np

from dtn.errors import InputError
from dtn.networks.alignment import on_group
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_terms
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.parallel.launch import group_of
from dtn.similarity.queries import Similarity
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


def time_tucker_pairs(
    rank: int = 40,
    order: int = 4,
    size: int = 1000,
    pairs: int = 2048,
    repeats: int = 3,
    seed: int = 0,
    comm: Any = None,
) -> dict[str, Any]:
    """Time the cosines of random pairs of fibers along the last mode of a random Tucker model.

    `seconds` is the best of the repeats, on the slowest process. `checksum`, the sum of the cosines, is the
    same on any number of processes, up to rounding. Every process makes this call.
    """
    if min(rank, size, pairs, repeats) < 1:
        raise InputError("the rank, the size, the pairs and the repeats must each be at least 1")
    group = group_of(comm)
    model = random_tucker(rank, order, size, seed, group)
    keys = np.random.default_rng([seed, 3]).integers(size, size=(2, pairs, order - 1))

    def timed(work: Any) -> tuple[float, Any]:
        group.sum(0)  # so that all start together
        start = time.perf_counter()
        result = work()
        return group.max(time.perf_counter() - start), result

    prepare_seconds, similarity = timed(lambda: Similarity(model, range(order - 1)))
    runs = [timed(lambda: similarity.pairs(keys[0], keys[1], "cosine")) for _ in range(repeats)]
    return {
        "seconds": min(seconds for seconds, _ in runs),
        "prepare_seconds": prepare_seconds,
        "pairs": pairs,
        "processes": group.size,
        "threads": group.cores,
        "core_bytes": model.cores[0].values.nbytes,
        "checksum": float(runs[0][1].sum()),
    }
