"""CP: a weighted sum of outer products. Every process makes every call."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Masks, SumOfTerms
from dtn.networks.matching import factor_match
from dtn.networks.network import Network
from dtn.parallel import threads


class CP(SumOfTerms):
    """Offsets are one more component for each mode, last and in mode order."""

    kind = "cp"
    fiber_start_entries = 1 << 20  # below this, a sweep costs less than a better start

    def listed_ranks(self, network: Network) -> int:
        return network.width(0)

    def offset_columns(self, order: int) -> int:
        return order

    def held_columns(self, network: Network, has_offsets: bool) -> tuple[Masks, Masks]:
        if not has_offsets:
            return {}, {}
        order = len(network.output)
        return self.offset_masks(np.arange(order - network.width(0), order), order)

    def public_form(
        self, model: Factorization, dtype: str, signed: Sequence[int], sorted_columns: int
    ) -> Factorization:
        return self.with_weights(model, _unit_columns(model, dtype, signed, sorted_columns).astype(dtype))

    def agreement(self, a: Factorization, b: Factorization, has_offsets: bool) -> float:
        """CP's components are unique, so this is their factor match score, without the offsets."""
        network = self.with_offsets(a.network, -has_offsets)
        rank = network.width(0)

        def components(model: Factorization) -> Factorization:
            cores = [replace(core, values=core.values[:, :rank]) for core in model.cores]
            return self.with_weights(replace(model, network=network, cores=cores).released(), np.ones(rank))

        return factor_match(components(a), components(b))


def _blocks(matrix: Array) -> list[slice]:
    return threads.spans(len(matrix), max(64, BLOCK_ENTRIES // matrix.shape[1]))


def _signs(model: Factorization, core: int, norms: Array) -> Array:
    """Each column's sum of cubes, which its large entries decide, as 1 or -1."""
    matrix = model.cores[core].matrix

    def cubes(span: slice) -> Array:
        unit = matrix[span] / norms
        return np.einsum("ir,ir->r", unit * unit, unit)

    return np.where(model.group.sum(np.sum(threads.each(cubes, _blocks(matrix)), axis=0)) < 0, -1.0, 1.0)


def _unit_columns(model: Factorization, dtype: str, signed: Sequence[int], sorted_columns: int) -> Array:
    """Give CP unit columns by falling weight, positive in signed modes but the last. Returns weights."""
    cores, rank = range(len(model.cores)), model.network.width(0)
    norms = np.sqrt([model.cores[core].gram(model.group, rank).diagonal() for core in cores])
    weights, divisors, signs = norms.prod(axis=0), np.where(norms > 0, norms, np.inf), np.ones(norms.shape)
    for core in signed[:-1]:
        signs[core] = _signs(model, core, divisors[core])
        signs[signed[-1]] *= signs[core]
    order = np.arange(rank)
    order[:sorted_columns] = np.argsort(-weights[:sorted_columns], kind="stable")
    for core, scales in zip(cores, signs / divisors, strict=True):
        model.cores[core] = _rearranged(model.cores[core], order, scales[order], dtype)
    return weights[order]


def _rearranged(core: Core, order: Array, scales: Array, dtype: str) -> Core:
    out = np.empty(core.matrix.shape, dtype)
    threads.each(
        lambda span: np.multiply(core.matrix[span].take(order, 1), scales, out=out[span]), _blocks(out)
    )
    return Core(out, core.positions)
