"""Least squares for a core with no data mode, over single entries. Every process makes every call."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.fitting.problems.shared import DIRECT_WIDTH, Rows, SharedGram
from dtn.fitting.stage import Stage
from dtn.layouts.entry_batches import Batch, Batches, summed
from dtn.layouts.source import Source
from dtn.networks.contraction import BATCH, contract, product
from dtn.networks.core import Core
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.networks.gram import Gram
from dtn.parallel import threads
from dtn.sampling.sketch import Sketch


def weighted_rows(
    model: Factorization,
    core: int,
    batches: Batches,
    at: Array | None,
    weigh: Callable[[Batch, Array], Array],
) -> Array:
    """The entries' design rows, summed with the weights weigh(batch, the values if the core were `at`)."""
    bonds, shape = model.network.bonds(core), model.cores[core].values.shape

    def term(batch: Batch) -> Array:
        fitted = (
            np.zeros(()) if at is None else contract([(at.reshape(shape), bonds), *batch.operands], BATCH)
        )
        return contract([(weigh(batch, fitted), BATCH), *batch.operands], bonds)

    return model.group.sum(summed(batches, term, np.zeros(shape))).reshape(1, -1)


class OverEntries(SharedGram):
    """Such a core can be wide, so its design rows stay Kronecker products of their parts.

    `guide` is near the Gram matrix, and cheap to invert. Conjugate gradients take at most `steps`,
    and end when the squared residual has fallen by the factor `reduction`.
    """

    batches: Batches
    guide: Gram
    steps: int
    reduction: float

    def _weighted_rows(self, at: Array | None, weigh: Callable[[Batch, Array], Array]) -> Array:
        return weighted_rows(self.model, self.core, self.batches, at, weigh)

    @cached_property
    def gram(self) -> Gram:
        bonds, width = self.design.bonds, self.design.width

        def term(batch: Batch) -> Array:
            roots, total = (
                np.sqrt(np.broadcast_to(batch.weights, batch.values.shape)),
                np.zeros((width, width)),
            )
            for span in threads.spans(len(roots), max(width, BATCH_ENTRIES // width)):
                some = [
                    (array[span] if BATCH in letters else array, letters) for array, letters in batch.operands
                ]
                rows = contract([(roots[span], BATCH), *some], BATCH + bonds).reshape(-1, width)
                total += product(rows.T, rows)
            return total

        matrix = self.model.group.sum(summed(self.batches, term, np.zeros((width, width))))
        return Gram(bonds, self.model.network.ranks, [(bonds, matrix)])

    def right_side(self) -> Rows:
        return None, padded_copy(self._weighted_rows(None, lambda batch, _: batch.weights * batch.values))

    def unconstrained(self) -> Core:
        """Preconditioned conjugate gradients from the present core. Each step is a pass over the entries."""
        ridge = self.stage.penalty.ridge
        solution = self.model.cores[self.core].matrix.astype(np.float64)
        residual = self._weighted_rows(
            solution, lambda batch, fitted: batch.weights * (batch.values - fitted)
        )
        residual -= ridge * solution
        direction = self.guide.solve(residual, ridge)
        size = np.vdot(residual, direction)
        rounding = 1e-28 * np.vdot(solution, self.guide.times(solution, ridge))
        enough = max(self.reduction * size, rounding)
        for _ in range(self.steps):
            if size <= enough:
                break
            image = (
                self._weighted_rows(direction, lambda batch, fitted: batch.weights * fitted)
                + ridge * direction
            )
            if (curvature := np.vdot(direction, image)) <= 0:
                break
            solution = solution + size / curvature * direction
            residual = residual - size / curvature * image
            smoothed = self.guide.solve(residual, ridge)
            size, before = np.vdot(residual, smoothed), size
            direction = smoothed + size / before * direction
        return self.as_core(None, padded_copy(solution))


class SampledEntries(OverEntries):
    """The entries are those of a sketch, and the exact Gram matrix is the guide."""

    steps = 100
    reduction = 1e-8

    def __init__(self, source: Source, model: Factorization, core: int, stage: Stage, sketch: Sketch) -> None:
        super().__init__(source, model, core, stage)
        group, design, shape = model.group, self.design, model.network.bond_shape
        counts = group.counts(len(sketch.indices))
        first = counts[: group.process].sum()
        values = source.entries(group.concatenate(sketch.indices, counts))[
            first : first + len(sketch.weights)
        ]
        parts = [(part.rows(sketch.indices[:, design.within(part)]), part.bonds) for part in design.parts]

        def batch(span: slice) -> Batch:
            operands = [(rows[span].reshape(-1, *shape(bonds)), BATCH + bonds) for rows, bonds in parts]
            return Batch(operands, values[span], sketch.weights[span])

        spans = threads.spans(len(values), BATCH_ENTRIES * max(shape(design.bonds)) // design.width)
        self.batches = [partial(batch, span) for span in spans]
        self.guide = design.gram

    def unconstrained(self) -> Core:
        if self.design.width <= DIRECT_WIDTH:
            return SharedGram.unconstrained(self)
        return super().unconstrained()
