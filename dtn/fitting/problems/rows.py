"""Least squares over the known entries alone. Every process makes every call."""

import math
from dataclasses import replace

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.fitting.constraints import TRACE, Unconstrained
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.entries import OverEntries
from dtn.fitting.roles import Roles
from dtn.fitting.stage import Stage
from dtn.kernels import rowwise
from dtn.layouts.copies import Copy
from dtn.layouts.entry_batches import DesignRows, entry_batches, fetched_rows, sum_by_root
from dtn.layouts.known import KnownSource
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.networks.scales import column_means, with_matrix
from dtn.parallel import memory

ROUND_ENTRIES = 1 << 20  # numbers in the Gram matrices that are held at a time
FEWEST_ROWS = 16  # whose Gram matrices are held at a time


def _in_blocks(rows: Array) -> Array:
    """Padded rows, at least as wide as the kernel's block."""
    missing = rowwise.BLOCK - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, missing))) if missing > 0 else rows


class RowGrams(Problem):
    """Each row of a core with a data mode has its own known entries, and so its own normal equations."""

    source: KnownSource

    def __init__(
        self, source: KnownSource, model: Factorization, core: int, stage: Stage, roles: Roles
    ) -> None:
        super().__init__(source, model, core, stage)
        self.roles = roles
        self.parts = source.fitted_parts(stage.holds_out)
        self.side = rowwise.BLOCK * (
            1 + self.design.width // rowwise.BLOCK
        )  # of a row's matrix, with its padding
        self.squared_error = 0.0  # this process's part, after the solve
        if FEWEST_ROWS * self.side**2 > ROUND_ENTRIES:
            needed = 8 * FEWEST_ROWS * self.side**2 * (len(self.parts) + 1)
            with model.group.agreed():
                memory.require(model.group, needed, "solving with unknown entries", "lower the rank")

    def _normal_equations(self, copy: Copy, fetched: list[Array]) -> Array:
        """For each root, the matrix of `rowwise.normal_equations`, as one row."""
        side = self.side

        def fill(entries: DesignRows, _: slice, out: Array) -> None:
            entries = entries._replace(factors=tuple(map(_in_blocks, entries.factors)))
            scratch = padded_zeros(int(rowwise.BATCH), side, float)
            rowwise.normal_equations(*entries, self.design.width, scratch, out.reshape(-1, side, side))

        return sum_by_root(
            self.design, copy, fetched, padded_zeros(len(copy.starts) - 1, side**2, float), fill
        )

    def solve(self, constraint: Unconstrained, last: bool) -> Core:
        source, model, mode, side = self.source, self.model, self.modes[0], self.side
        roles, penalty, width = self.roles, self.stage.penalty, self.design.width
        offsets = roles.offsets.get(self.core, np.zeros(width, bool))
        anchored = self.core in roles.anchors
        ridges = np.where(offsets, penalty.offset_ridge, penalty.anchor_ridge if anchored else penalty.ridge)
        centres = np.where(
            offsets | anchored, roles.centres.get(self.core, column_means(model, self.core)), 0.0
        )
        # A row's Gram matrix is about this share of the one over all entries. This ridge draws towards zero.
        extra = (
            self.cancelling_ridges() * ~offsets * source.entries_stored / math.prod(map(float, source.sizes))
        )
        centres = centres * np.divide(ridges, ridges + extra, out=np.ones(width), where=extra > 0)
        ridges = ridges + extra
        old = source.conformed(model, self.core)
        rows = padded_copy(old.matrix)
        others = source.rooted(mode)[0].modes[1:]
        fetched = [[_in_blocks(fetched_rows(part, model, other)) for other in others] for part in self.parts]
        for owned, pieces in source.rounds(mode, max(FEWEST_ROWS, ROUND_ENTRIES // side**2), len(self.parts)):
            grams, *rest = (
                halo.reduce(self._normal_equations(copy, factors), side**2)
                for (copy, halo), factors in zip(pieces, fetched, strict=True)
            )
            grams = sum(rest, grams).reshape(-1, side, side)
            self.squared_error += constraint.with_row_grams(
                grams, ridges, centres, self.stage.relaxation, rows[owned]
            )
        if offsets.any() and not model.group.any(rows[:, :width][:, offsets].any()):
            # CP would give their component a weight of zero, and lose its constant columns.
            rows[:, np.flatnonzero(offsets)] = TRACE * source.spread
        return self.as_core(old.positions, rows)

    def fit(self) -> float | None:
        """Over the entries that are being fitted."""
        squares, norm = (
            self.model.group.sum(self.squared_error),
            self.source.fitted_norm(self.stage.holds_out),
        )
        # What the normal equations gave for a very small error may be only rounding.
        return 1 - math.sqrt(squares) / norm if squares >= 1e-9 * norm**2 else None


class KnownEntries(OverEntries):
    """For a core with no data mode. It takes a few steps, which the next sweep carries on."""

    steps = 8
    reduction = 1e-3

    def __init__(self, source: KnownSource, model: Factorization, core: int, stage: Stage) -> None:
        super().__init__(source, model, core, replace(stage, relaxation=0.0))
        self.batches = entry_batches(source.fitted_parts(stage.holds_out), model, without=core)
        self.guide = Design.of(_weighted_by_counts(source, model), core).gram

    def solve(self, constraint: Unconstrained, last: bool) -> Core:
        return constraint.with_shared_gram(self)

    def fit(self) -> None:
        return None


def _weighted_by_counts(source: KnownSource, model: Factorization) -> Factorization:
    """A model whose Gram matrices would be those over the known entries, if the modes were independent."""
    cores, total = list(model.cores), source.entries_stored
    for mode in range(len(model.axes)):
        copy, halos = source.rooted(mode)
        counts = halos[mode].reduce(np.diff(copy.starts).astype(float)[:, None], 1)
        core = source.conformed(model, number := model.network.core_of(mode))
        cores[number] = with_matrix(core, core.matrix * np.sqrt(counts * total ** (1 / len(model.axes) - 1)))
    return replace(model, cores=cores)
