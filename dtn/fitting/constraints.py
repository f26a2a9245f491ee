"""The new core from its least-squares problem, within what is allowed. Every process makes every call."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dtn.arrays import Array, union
from dtn.fitting.problems.shared import SharedGram
from dtn.kernels import rowwise
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.gram import inverse
from dtn.parallel import threads

MOST_PASSES = 100  # of coordinate descent, for rows that share a Gram matrix
ROW_PASSES = 50  # the same for a row with its own
TRACE = 1e-7  # what is left of a column that would be zero, relative to the size of the other entries


@dataclass(frozen=True)
class Unconstrained:
    """Any values are allowed, except that the columns in `held` stay as they are."""

    held: Array | None = None
    starts_from_old: ClassVar[bool] = False  # whether a solve needs the core that it replaces
    row_passes: ClassVar[int] = 0  # see `rowwise.solve_rows`

    def free_columns(self, width: int) -> Array:
        return np.arange(width) if self.held is None else np.flatnonzero(~self.held)

    def with_shared_gram(self, problem: SharedGram) -> Core:
        if (held := self.held) is None:
            return problem.unconstrained()
        free, matrix = np.ix_(~held, ~held), np.zeros((len(held), len(held)))
        matrix[free] = inverse(problem.penalised_gram[free])
        core = problem.as_core(*problem.times(matrix)).at(problem.source.positions[problem.modes[0]])
        core.values[...] += held - problem.gram.matrix[held].sum(axis=0) @ matrix
        problem.inner_product = None
        return core

    def with_row_grams(
        self, grams: Array, ridges: Array, centres: Array, relaxation: float, rows: Array
    ) -> float:
        """Improve rows that each have their own Gram matrix, in place. Returns their squared error."""
        terms = self.free_columns(len(ridges)), ridges, centres, self.row_passes, float(relaxation)
        shares = threads.shares(len(rows), 64)
        return sum(threads.each(lambda share: rowwise.solve_rows(grams[share], *terms, rows[share]), shares))

    def relaxed(self, problem: SharedGram, new: Core, last: bool) -> Core:
        """Go past the solution `new`, or stop short of it. Up to twice the step, the objective still falls.

        After the `last` solve of a sweep, it keeps `problem.inner_product` true.
        """
        old = problem.model.cores[problem.core]
        if problem.stage.samples and old.positions is not None and new.positions is not None:
            # A row that no sample hit has the solution 0.
            new = new.at(union(old.positions, new.positions))
        before = (old if new.positions is None else old.at(new.positions)).padded
        after, width = new.padded, problem.design.width
        inner = problem.inner_product if last else None
        gram, ridges = problem.gram, problem.ridges.astype(after.dtype)

        def extend(span: slice) -> float:
            step = after[span] - before[span]
            step *= problem.stage.relaxation
            gained = 0.0
            if inner is not None:  # the right-hand side is gone, but the solution gives it back
                right = gram.times(after[span, :width])
                gained = float(
                    np.vdot(right + ridges * after[span, :width] if ridges.any() else right, step[:, :width])
                )
            after[span] += step
            return gained

        gained = sum(threads.each(extend, threads.spans(len(after), max(256, BLOCK_ENTRIES // width))))
        problem.inner_product = None if inner is None else inner + gained
        return problem.as_core(new.positions, after)


class Nonnegative(Unconstrained):
    """No value is below zero. Each row is improved by coordinate descent (HALS)."""

    starts_from_old = True
    row_passes = ROW_PASSES

    def with_shared_gram(self, problem: SharedGram) -> Core:
        width, old = problem.design.width, problem.model.cores[problem.core]
        positions, right = problem.right_side()
        if self.held is not None:  # then every row counts, whether a sample hit it or not
            everywhere = problem.source.positions[problem.modes[0]]
            positions, right = everywhere, problem.as_core(positions, right).at(everywhere).padded
        free = slice(width) if self.held is None else self.free_columns(width)
        gram, rows = problem.penalised_gram, np.zeros_like(right)
        square = gram[free][:, free].copy()
        before = (old if positions is None else old.at(positions)).matrix
        # Descent is worth about as much time as the right-hand side took.
        count = problem.source.sizes[problem.modes[0]] if problem.modes else 1
        passes = int(np.clip((problem.source.entries_stored + 1e6) / (count * width), 3, MOST_PASSES))

        def improve(span: slice) -> Array:
            slopes = (right[span, :width] - before[span] @ gram)[:, free]
            solved = np.array(before[span, free], np.float64, order="C")
            rowwise.nonnegative_rows(square, np.ascontiguousarray(slopes), solved, passes)
            rows[span, :width] = before[span]
            rows[span, free] = solved
            return rows[span, :width].max(axis=0, initial=0)

        blocks = threads.spans(len(rows), max(32, BLOCK_ENTRIES // width // passes * 3))
        peaks = problem.model.group.max(np.max(threads.each(improve, blocks), axis=0))
        if not peaks.all():  # a trace lets the next solve bring a component back
            # Held columns are ones in any units, so they say nothing of the other entries' size.
            size = peaks[free].max()
            if not size and self.held is not None:
                size = problem.model.group.max(float(before[:, free].max(initial=0)))
            rows[:, np.flatnonzero(peaks == 0)] = TRACE * size
        problem.kept_right_side = right
        return self._finished(problem, positions, rows)

    def relaxed(self, problem: SharedGram, new: Core, last: bool) -> Core:
        """No entry falls below a tenth of its solution, so the overshoot makes no new zeros."""
        if problem.stage.relaxation < 0:  # an average of two nonnegative cores
            return super().relaxed(problem, new, last=False)
        least = 0.1 * new.padded
        rows = super().relaxed(problem, new, last=False).padded
        return self._finished(problem, new.positions, np.maximum(rows, least, out=rows))

    @staticmethod
    def _finished(problem: SharedGram, positions: Array | None, rows: Array) -> Core:
        assert problem.kept_right_side is not None
        problem.inner_product = float(np.einsum("ir,ir->", rows, problem.kept_right_side, dtype=float))
        return problem.as_core(positions, rows)
