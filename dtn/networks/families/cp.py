"""CP: a weighted sum of outer products. Every process makes every call."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import Core, row_blocks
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


def _squares_and_cubes(model: Factorization, core: int, scales: Array) -> Array:
    """Their sums in float64, for each column over its scale."""
    matrix = model.cores[core].matrix

    def sums(span: slice) -> Array:
        unit = matrix[span] / scales
        squares = unit * unit
        return np.stack([np.ones(len(unit)) @ squares, np.einsum("ir,ir->r", squares, unit)])

    return model.group.sum(np.sum(threads.each(sums, row_blocks(matrix)), axis=0))


def _unit_columns(model: Factorization, dtype: str, signed: Sequence[int], sorted_columns: int) -> Array:
    """Give CP unit columns by falling weight, positive in signed modes but the last. Returns weights."""
    cores, rank = range(len(model.cores)), model.network.width(0)
    norms = np.sqrt([model.cores[core].gram(model.group, rank).diagonal() for core in cores])
    signs = np.ones(norms.shape)
    for core in cores:
        # The Gram matrix of a float32 core gives its norms to only seven digits.
        squares, cubes = _squares_and_cubes(model, core, np.where(norms[core] > 0, norms[core], np.inf))
        norms[core] *= np.sqrt(squares)
        if core in signed[:-1]:  # a column's large entries decide its sign
            signs[[core, signed[-1]]] *= np.where(cubes < 0, -1, 1)
    weights, divisors = norms.prod(axis=0), np.where(norms > 0, norms, np.inf)
    order = np.arange(rank)
    order[:sorted_columns] = np.argsort(-weights[:sorted_columns], kind="stable")
    for core, scales in zip(cores, signs / divisors, strict=True):
        model.cores[core] = _rearranged(model.cores[core], order, scales[order], dtype)
    return weights[order]


def _rearranged(core: Core, order: Array, scales: Array, dtype: str) -> Core:
    out, mixer = np.empty(core.matrix.shape, dtype), np.eye(len(order))[:, order] * scales

    def fill(span: slice) -> None:  # a product is faster than picking columns, unless they are very many
        rows = core.matrix[span].astype(np.float64, copy=False)
        out[span] = rows @ mixer if len(order) <= 128 else rows.take(order, 1) * scales

    threads.each(fill, row_blocks(out))
    return Core(out, core.positions)
