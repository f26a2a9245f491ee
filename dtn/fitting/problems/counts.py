"""Raising the Poisson likelihood over one core, by a multiplicative step. Every process makes every call."""

from collections.abc import Callable, Sequence

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.fitting.constraints import Unconstrained
from dtn.fitting.problems.base import Problem
from dtn.fitting.problems.entries import weighted_rows
from dtn.fitting.stage import Stage
from dtn.kernels import counts, mttkrp
from dtn.layouts import SparseSource, products
from dtn.layouts.entry_batches import DesignRows, entry_batches, fetched_rows, sum_by_root
from dtn.networks.contraction import contract
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.networks.scales import column_sums
from dtn.parallel import threads

FLOOR = 1e-10  # the fewest events that an entry explains: from zero, no product could bring it back


def summed_design(design: Design) -> Array:
    """The sum of all the rows of a design matrix, from the cores' own sums."""
    model, network = design.model, design.model.network
    sums = [
        (column_sums(model, core).reshape(network.bond_shape(network.bonds(core))), network.bonds(core))
        for core in design.cores
    ]
    return contract(sums, design.bonds).reshape(1, -1)


class Counts(Problem):
    """Each entry is multiplied by its step of expectation maximisation, raised to 1 + the relaxation.

    That step is the events which the entry explains, over its exposure: the sum of its column of the design
    matrix. The counts are in `parts`; if `absent_are_zero`, every other entry of the tensor is exposed too.
    """

    def __init__(
        self,
        source: SparseSource,
        model: Factorization,
        core: int,
        stage: Stage,
        parts: Sequence[SparseSource],
        absent_are_zero: bool,
    ) -> None:
        super().__init__(source, model, core, stage)
        self.parts = parts
        self.absent_are_zero = absent_are_zero

    def _by_row(self, part: SparseSource, fill: Callable[[DesignRows, slice, Array], None]) -> Array:
        mode, width = self.modes[0], self.design.width
        copy, halos = part.rooted(mode)
        fetched = [fetched_rows(part, self.model, other) for other in copy.modes[1:]]
        sums = sum_by_root(self.design, copy, fetched, padded_zeros(len(copy.starts) - 1, width, float), fill)
        return halos[mode].reduce(sums, width)

    def _ratios_of(self, part: SparseSource) -> Array:
        own = fetched_rows(part, self.model, self.modes[0])
        return self._by_row(
            part,
            lambda entries, roots, out: counts.count_ratios(*entries, own[roots], out, (0,) * out.shape[1]),
        )

    def _ratios(self) -> Array:
        """The sum of the design rows, each times its count over the model's rate. The rows are padded."""
        if self.modes:
            first, *rest = map(self._ratios_of, self.parts)
            return sum(rest, first)
        batches, now = entry_batches(self.parts, self.model, self.core), self.model.cores[self.core].values
        return padded_copy(
            weighted_rows(
                self.model,
                self.core,
                batches,
                now,
                lambda batch, rates: batch.values / rates.clip(counts.LEAST_RATE),
            )
        )

    def _exposure(self) -> Array:
        if self.absent_are_zero:
            return summed_design(self.design)
        if self.modes:
            return sum(self._by_row(part, _sum_rows) for part in self.parts)[:, : self.design.width]  # type: ignore[index]
        batches = entry_batches(self.parts, self.model, self.core)
        return weighted_rows(
            self.model, self.core, batches, None, lambda batch, _: np.ones(len(batch.values))
        )

    def solve(self, constraint: Unconstrained, last: bool) -> Core:
        width, ridge, relaxation = self.design.width, self.stage.penalty.ridge, self.stage.relaxation
        old, rows = self.source.conformed(self.model, self.core), self._ratios()
        exposures = np.broadcast_to(self._exposure().clip(1e-200), old.matrix.shape)
        fewest = FLOOR * self.source.norm / self.source.entries_stored

        def step(span: slice) -> None:
            before, exposure = old.matrix[span].clip(1e-300), exposures[span]
            events = before * rows[span, :width]
            after = events / (
                (exposure + np.sqrt(exposure**2 + 4 * ridge * events)) / 2 if ridge else exposure
            )
            if relaxation:
                after *= (after / before).clip(0.1, 2) ** relaxation
            # An entry that no known count is exposed to, or that is held, stays as it is.
            stays = (exposure <= 1e-200) | (False if constraint.held is None else constraint.held)
            rows[span, :width] = np.where(stays, before, np.maximum(after, fewest / exposure))

        threads.each(step, threads.spans(len(rows), 1 + (1 << 15) // width))
        return self.as_core(old.positions, rows)


def _sum_rows(entries: DesignRows, _: slice, out: Array) -> None:
    span = slice(int(entries.starts[0]), int(entries.starts[-1]))
    ids, ones = tuple(column[span] for column in entries.ids), np.ones(span.stop - span.start)
    for panel in products.panels(out):
        mttkrp.flat(
            entries.starts - entries.starts[0], ids, ones, entries.table, entries.factors, out, *panel
        )
