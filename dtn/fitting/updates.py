"""The new core, from its least-squares problem."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.fitting.problems import Problem, SampledEntries
from dtn.layouts.source import fit_from
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.gram import inverse
from dtn.networks.network import Network, pitf_columns
from dtn.parallel import threads

DIRECT_WIDTH = 256  # a wider core is solved without forming its Gram matrix, where its structure allows


def pitf_ones(network: Network) -> dict[int, Array]:
    """For each core of PITF, which columns are held at one."""
    order, width = len(network.output), network.width(0)
    ones = {mode: np.ones(width, bool) for mode in range(order)}
    for pair, columns in pitf_columns(order, 2 * width // (order * (order - 1))).items():
        for mode in pair:
            ones[mode][columns] = False
    return ones


@dataclass
class LeastSquares:
    """Least squares with a ridge. `ones[core]` marks columns that are held at one."""

    ridge: float = 0.0
    ones: dict[int, Array] = field(default_factory=dict)
    needs_old_core: ClassVar[bool] = False

    @property
    def is_plain(self) -> bool:
        """Whether a change of basis on a bond leaves the problem as it is."""
        return not self.ridge and not self.ones

    def __call__(self, problem: Problem) -> Core:
        width = problem.design.width
        if problem.core in self.ones:
            return self._around_ones(problem, self.ones[problem.core])
        if width > DIRECT_WIDTH and isinstance(problem, SampledEntries):
            return problem.as_core(None, padded_copy(problem.iterate(self.ridge)))
        if width <= DIRECT_WIDTH or len(problem.gram.parts) == 1:
            return problem.as_core(*problem.times(inverse(problem.gram.matrix, self.ridge)))
        positions, rows = problem.right_side()
        solved = problem.gram.solve(rows[:, :width], self.ridge)
        problem.inner = float(np.vdot(solved, rows[:, :width]))
        return problem.as_core(positions, padded_copy(solved))

    def _around_ones(self, problem: Problem, held: Array) -> Core:
        gram, matrix = problem.gram.matrix, np.zeros((len(held), len(held)))
        matrix[np.ix_(~held, ~held)] = inverse(gram[np.ix_(~held, ~held)], self.ridge)
        core = problem.as_core(*problem.times(matrix)).at(problem.source.positions[problem.modes[0]])
        core.values[...] += held - gram[held].sum(axis=0) @ matrix
        problem.inner = None
        return core

    def relaxed(self, problem: Problem, old: Core, new: Core, amount: float, last: bool) -> Core:
        """Go past the solution `new`, in place. Up to twice the step, this still lowers the objective.

        After the `last` solve of a sweep, it carries `problem.inner` along, which spares a pass for the fit.
        """
        before, after = (old if new.positions is None else old.at(new.positions)).padded, new.padded
        width, inner = problem.design.width, problem.inner if last else None

        def extend(span: slice) -> float:
            step = after[span] - before[span]
            step *= amount
            gained = 0.0
            if inner is not None:  # the right-hand side is gone, but the solution gives it back
                gained = float(np.vdot(gram.times(after[span, :width], self.ridge), step[:, :width]))
            after[span] += step
            return gained

        gram = problem.gram
        gained = sum(threads.each(extend, threads.spans(len(after), max(256, BLOCK_ENTRIES // width))))
        problem.inner = None if inner is None else inner + gained
        return problem.as_core(new.positions, after)

    def fit(self, problem: Problem) -> float:
        """The fit after an exact sweep that ended with this problem; it usually needs no further pass."""
        source, model = problem.source, problem.model
        if problem.inner is None:
            return source.fit(model)
        inner = model.group.sum(problem.inner) if problem.modes else problem.inner
        return fit_from(source.norm, inner, model.norm())
