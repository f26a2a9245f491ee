"""Least squares over the draws that stand in for a tensor. Every process makes every call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.fitting.constraints import Unconstrained
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.entries import OverEntries
from dtn.fitting.problems.shared import Rows, SharedGram
from dtn.fitting.stage import Stage
from dtn.kernels import rowwise
from dtn.layouts.drawn import DrawnSource, Draws, Entries
from dtn.layouts.entry_batches import Batch
from dtn.networks.contraction import BATCH, contract, product
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.gram import Gram
from dtn.parallel import threads


@dataclass(frozen=True)
class DrawnStage(Stage):
    doubled: int = 0  # how often the sample is to have been doubled
    opening: bool = False  # a core that has a grid is solved for from that alone
    error: float = 1.0  # the least so far on the held-out draws, relative to their size


def gram_side(width: int) -> int:
    """Of a row's normal equations, with their right-hand side and the kernel's padding."""
    return rowwise.BLOCK * (1 + width // rowwise.BLOCK)


class DrawnRows(Problem):
    """Each row of a core with a data mode has its own draws, and so its own normal equations.

    Draws alone would let a model grow without bound where there are none. So its squared norm over the
    whole tensor is added to the loss, with the weight that `stage.error` warrants.
    """

    source: DrawnSource
    stage: DrawnStage

    def __init__(
        self, source: DrawnSource, model: Factorization, core: int, stage: Stage, parts: Sequence[Draws]
    ) -> None:
        super().__init__(source, model, core, stage)
        self.batches = source.batches(model, core, parts)

    def _add(self, entries: Entries, grams: Array) -> None:
        assert entries.positions is not None
        width, side = self.design.width, grams.shape[1]
        rows = padded_zeros(len(entries.values), side, float)
        rows[:, :width] = contract(entries.operands, BATCH + self.design.bonds).reshape(-1, width)
        order = np.argsort(entries.positions, kind="stable").astype(np.uint32)
        counts = np.bincount(entries.positions, minlength=len(grams))
        starts = np.cumulative_sum(counts, dtype=np.uint64, include_initial=True)
        scratch, values = padded_zeros(int(rowwise.BATCH), side, float), entries.values[order]
        rowwise.normal_equations(starts, (order,), values, np.zeros(0), (rows,), width, scratch, grams)

    def _prior(self) -> Array:
        """As if each unknown had been seen once to be zero, with the error's share of the variance."""
        x, network, width = self.source.x, self.model.network, self.design.width
        draws = float(width)
        if x.along is not None:  # a fiber has many entries, but they tell a row only so many numbers
            draws *= x.shape[x.along] / min(x.shape[x.along], network.width(network.core_of(x.along)))
        return self.design.gram.matrix * (draws * self.stage.error**2 / (x.nnz // x.shape[self.modes[0]]))

    def solve(self, constraint: Unconstrained, last: bool) -> Core:
        width, size = self.design.width, self.source.sizes[self.modes[0]]
        side = gram_side(width)

        def partial_sums(share: slice) -> Array:
            grams = padded_zeros(size, side**2, float).reshape(size, side, side)
            for batch in self.batches[share]:
                self._add(batch(), grams)
            return grams

        first, *others = threads.each(partial_sums, threads.shares(len(self.batches), 1))
        old = self.source.conformed(self.model, self.core)
        grams, rows = self.model.group.sum(sum(others, first))[old.positions], padded_copy(old.matrix)
        grams[:, :width, :width] += self._prior()
        constraint.with_row_grams(
            grams, np.full(width, self.stage.penalty.ridge), np.zeros(width), self.stage.relaxation, rows
        )
        return self.as_core(old.positions, rows)


class DrawnFibers(SharedGram):
    """The core that the fibers run along: all its rows have the same draws."""

    source: DrawnSource

    def __init__(
        self, source: DrawnSource, model: Factorization, core: int, stage: Stage, parts: Sequence[Draws]
    ) -> None:
        super().__init__(source, model, core, stage)
        self.rows = [(source.fiber_rows(model, part), part.values) for part in parts]

    @cached_property
    def gram(self) -> Gram:
        matrix = self.model.group.sum(sum(product(rows.T, rows) for rows, _ in self.rows))
        return Gram(self.design.bonds, self.model.network.ranks, [(self.design.bonds, matrix)])

    def right_side(self) -> Rows:
        total = self.model.group.sum(sum(product(values.T, rows) for rows, values in self.rows))
        positions = self.source.positions[self.modes[0]]
        return positions, padded_copy(total[positions])


class DrawnEntries(OverEntries):
    """For a core with no data mode. The draws are uniform, so the exact Gram matrix is a close guide."""

    steps = 8
    reduction = 1e-4

    def __init__(
        self, source: DrawnSource, model: Factorization, core: int, stage: Stage, parts: Sequence[Draws]
    ) -> None:
        # Going past the solution would need the whole Gram matrix of a wide core.
        super().__init__(source, model, core, replace(stage, relaxation=0.0))

        def batch(make: Callable[[], Entries]) -> Batch:
            entries = make()
            return Batch(entries.operands, entries.values)

        self.batches = [partial(batch, make) for make in source.batches(model, core, parts)]
        self.guide = self.design.gram
