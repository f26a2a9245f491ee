"""PITF: a sum of matrix products, one for each pair of modes. It is held as CP with columns of ones."""

import math
from collections.abc import Sequence

import numpy as np

from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Masks, SumOfTerms
from dtn.networks.network import Network, pitf_columns


class PITF(SumOfTerms):
    """Offsets are one more column in each pair of factors, or two for a matrix."""

    kind = "pitf"

    def listed_ranks(self, network: Network) -> int:
        return network.width(0) // math.comb(len(network.output), 2)

    def offset_columns(self, order: int) -> int:
        return max(2, math.comb(order, 2))

    def held_columns(self, network: Network, has_offsets: bool) -> tuple[Masks, Masks]:
        order, width = len(network.output), network.width(0)
        ones = {mode: np.ones(width, bool) for mode in range(order)}
        owners = np.full(width, -1)
        for (first, second), columns in pitf_columns(order, self.listed_ranks(network)).items():
            ones[first][columns] = ones[second][columns] = False
            owners[columns.stop - 1] = second if (first, second) == (0, order - 1) else first
        if not has_offsets:
            return ones, {}
        if order == 2:
            owners[-2:] = 0, 1
        constant, offsets = self.offset_masks(owners, order)
        return {mode: ones[mode] | constant[mode] for mode in ones}, offsets

    def factors_in_term(self, network: Network) -> int:
        return 2

    def public_form(
        self, model: Factorization, dtype: str, signed: Sequence[int], sorted_columns: int
    ) -> Factorization:
        model = super().public_form(model, dtype, signed, sorted_columns)
        return self.with_weights(model, np.ones(model.network.width(0), dtype))
