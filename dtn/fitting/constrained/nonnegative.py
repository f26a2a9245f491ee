"""Least squares over nonnegative cores, by coordinate descent on each row (HALS)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from dtn.arrays import Array
from dtn.fitting.problems import Problem
from dtn.fitting.updates import LeastSquares
from dtn.kernels.rowwise import nonnegative_rows
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.parallel import threads

MOST_PASSES = 100
TRACE = 1e-7  # what is left of a column that would be zero, relative to the core's largest entry


@dataclass
class Nonnegative(LeastSquares):
    """The cores that are not in `nonnegative` are solved for as usual."""

    nonnegative: Sequence[int] = ()
    needs_old_core: ClassVar[bool] = True
    _right: Array = field(default_factory=lambda: np.zeros(0), repr=False)  # of the last solve

    @property
    def is_plain(self) -> bool:
        return False

    def __call__(self, problem: Problem) -> Core:
        if problem.core not in self.nonnegative:
            return super().__call__(problem)
        width, old = problem.design.width, problem.model.cores[problem.core]
        positions, right = problem.right_side()
        if (held := self.ones.get(problem.core)) is not None:  # then every row counts, hit or not
            everywhere = problem.source.positions[problem.modes[0]]
            positions, right = everywhere, problem.as_core(positions, right).at(everywhere).padded
        free = slice(width) if held is None else np.flatnonzero(~held)
        rows, gram = np.zeros_like(right), problem.gram.matrix + self.ridge * np.eye(width)
        before, square = (old if positions is None else old.at(positions)).matrix, gram[free][:, free].copy()
        # Descent is worth about as much time as the right-hand side took.
        count = problem.source.sizes[problem.modes[0]] if problem.modes else 1
        passes = int(np.clip((problem.source.entries_stored + 1e6) / (count * width), 3, MOST_PASSES))

        def improve(span: slice) -> Array:
            slopes = (right[span, :width] - before[span] @ gram)[:, free]
            solved = np.array(before[span, free], np.float64, order="C")
            nonnegative_rows(square, np.ascontiguousarray(slopes), solved, passes)
            rows[span, :width] = before[span]
            rows[span, free] = solved
            return rows[span, :width].max(axis=0, initial=0)

        blocks = threads.spans(len(rows), max(32, BLOCK_ENTRIES // width // passes * 3))
        peaks = problem.model.group.max(np.max(threads.each(improve, blocks), axis=0))
        if not peaks.all():  # a trace lets the next solve bring a component back
            rows[:, np.flatnonzero(peaks == 0)] = TRACE * peaks.max()
        self._right = right
        return self._finished(problem, positions, rows)

    def _finished(self, problem: Problem, positions: Array | None, rows: Array) -> Core:
        problem.inner = float(np.einsum("ir,ir->", rows, self._right, dtype=float))
        return problem.as_core(positions, rows)

    def relaxed(self, problem: Problem, old: Core, new: Core, amount: float, last: bool) -> Core:
        """No entry falls below a tenth of its solution, so the overshoot makes no new zeros."""
        if problem.core not in self.nonnegative:
            return super().relaxed(problem, old, new, amount, last)
        least = 0.1 * new.padded
        rows = super().relaxed(problem, old, new, amount, last=False).padded
        return self._finished(problem, new.positions, np.maximum(rows, least, out=rows))
