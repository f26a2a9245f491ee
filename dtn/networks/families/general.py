"""Any network. The named families refine what is here. Every process makes every call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.gauge import too_wide_bond
from dtn.networks.inner import inner
from dtn.networks.network import Network

Masks = dict[int, Array]  # for some cores, a truth value for each column


class Family:
    """A model has a working form, which a fit sweeps over, and a public form, which users get."""

    kind: ClassVar[str] = "network"
    is_tree: ClassVar[bool] = False  # SVDs decompose it, and the tensor's sizes bound its ranks
    has_components: ClassVar[bool] = False  # it is a sum of terms, one for each index of its only bond
    # From so many entries of a dense tensor on, it starts from the span of a few fibers.
    fiber_start_entries: ClassVar[float] = math.inf

    def listed_ranks(self, network: Network) -> Any:
        """The ranks in the form that `dtn.fit` takes."""
        return dict(network.ranks)

    def feasible(self, network: Network, sizes: Sequence[int]) -> Network:
        """The network with no rank above what a tensor of these sizes can use."""
        while self.is_tree and (too_wide := too_wide_bond(network, sizes)):
            _, bond, most = too_wide
            network = replace(network, ranks=network.ranks | {bond: most})
        return network

    def admits(self, network: Network, sizes: Sequence[int]) -> bool:
        """Whether the family can fit a network in its own letters at just these ranks."""
        return self.feasible(network, sizes) == network

    def offset_columns(self, order: int) -> int:
        """How much wider offsets make each bond; 0 if the family has no place for them."""
        return 0

    def with_offsets(self, network: Network, times: int = 1) -> Network:
        """The network with room for offsets; with `times` = -1, without it again."""
        extra = times * self.offset_columns(len(network.output))
        return replace(network, ranks={bond: rank + extra for bond, rank in network.ranks.items()})

    def held_columns(self, network: Network, has_offsets: bool) -> tuple[Masks, Masks]:
        """The columns that are held constant, and those that hold an offset for each label."""
        return {}, {}

    def held_value(self, entry_size: float) -> float:
        """The constant in the held columns, where the free entries have about this size."""
        return 1.0

    def factors_in_term(self, network: Network) -> int:
        """How many free entries are multiplied in one term of the model's value."""
        return len(network.terms)

    def before_sweep(self, model: Factorization) -> None:
        """Bring the model to the gauge in which its first core is best solved for."""

    def after_solve(self, model: Factorization, core: int) -> None:
        """Restore the gauge for the next core."""

    def working_form(self, model: Factorization, weighted_core: int = 0) -> Factorization:
        """A new model in float64, with any weights multiplied into `weighted_core`."""
        return replace(model, cores=[core.astype(np.float64) for core in model.cores])

    def public_form(
        self, model: Factorization, dtype: str, signed: Sequence[int], sorted_columns: int
    ) -> Factorization:
        """It replaces `model`'s cores one by one, so that a large model is not held twice.

        Only the cores in `signed` may change sign, and only the first `sorted_columns` may change places.
        """
        for number, core in enumerate(model.cores):
            model.cores[number] = replace(core, values=np.ascontiguousarray(core.values, dtype))
        return model

    def agreement(self, a: Factorization, b: Factorization, has_offsets: bool) -> float:
        """How alike two working forms are: 1 - ‖a - b‖ / ‖a‖, or 0 if that is negative."""
        a, b = (replace(model, cores=list(model.cores)).released() for model in (a, b))
        squares = a.norm() ** 2
        return max(0.0, 1 - (max(0, squares - 2 * inner(a, b) + b.norm() ** 2) / (squares or 1)) ** 0.5)


class SumOfTerms(Family):
    """A factor for each mode, all on one bond. The public form has one more core, of weights."""

    has_components = True

    def working_form(self, model: Factorization, weighted_core: int = 0) -> Factorization:
        model = super().working_form(model)
        if len(model.cores) == len(model.axes):
            return model
        *cores, weights = model.cores
        cores[weighted_core] = replace(
            cores[weighted_core], values=cores[weighted_core].values * weights.values
        )
        return replace(model, network=replace(model.network, terms=model.network.terms[:-1]), cores=cores)

    @staticmethod
    def with_weights(model: Factorization, weights: Array) -> Factorization:
        network = replace(model.network, terms=(*model.network.terms, model.network.bonds(0)))
        return replace(model, network=network, cores=[*model.cores, Core(weights)])

    @staticmethod
    def offset_masks(owners: Array, order: int) -> tuple[Masks, Masks]:
        """Column c is free in the mode owners[c] and constant in the others; where that is -1, in none."""
        constant = {mode: (owners >= 0) & (owners != mode) for mode in range(order)}
        return constant, {mode: owners == mode for mode in range(order)}
