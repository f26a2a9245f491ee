"""Least squares for a core whose rows share one Gram matrix. Every process makes every call."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.fitting.problems.base import Problem
from dtn.fitting.stage import Stage
from dtn.kernels import tall
from dtn.layouts.source import Source, fit_from
from dtn.networks.contraction import product
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.factorization import Factorization
from dtn.networks.gram import Gram, inverse
from dtn.parallel import threads
from dtn.sampling.sketch import Sketch

if TYPE_CHECKING:
    from dtn.fitting.constraints import Unconstrained

DIRECT_WIDTH = 256  # a wider core is solved without forming its Gram matrix, where its structure allows

Rows = tuple[Array | None, Array]  # the positions, if the core has a mode, and padded rows


class SharedGram(Problem):
    """Minimise ‖core Mᵀ - B‖² and the penalty, for the design matrix M and the unfolded tensor B."""

    # This process's part of ⟨tensor, new model⟩, if the solve found it. It spares a pass for the fit.
    inner_product: float | None = None
    kept_right_side: Array | None = None  # for a constraint that changes the solution after the solve

    @cached_property
    def gram(self) -> Gram:
        """MᵀM."""
        return self.design.gram

    @cached_property
    def ridges(self) -> Array:
        """The weight of each column's squared norm."""
        return np.full(self.design.width, self.stage.penalty.ridge) + self.cancelling_ridges()

    @property
    def penalised_gram(self) -> Array:
        return self.gram.matrix + np.diag(self.ridges)

    def right_side(self) -> Rows:
        """B M, in an array that the caller may overwrite. Rows that are left out are zero."""
        return self.source.positions[self.modes[0]] if self.modes else None, self.source.project(
            self.model, self.core
        )

    def times(self, matrix: Array) -> Rows:
        """B M times a square matrix."""
        positions, rows = self.right_side()
        square = np.zeros((rows.shape[1],) * 2, rows.dtype)
        square[: len(matrix), : len(matrix)] = matrix
        tile = tall.tile_for(rows) if rows.flags.c_contiguous else None

        def multiply(span: slice) -> float:
            if tile:
                return tall.multiply(rows[span], square[: len(matrix)], *tile)
            solved = rows[span] @ square
            inner = float(np.vdot(solved, rows[span]))
            rows[span] = solved
            return inner

        self.inner_product = sum(
            threads.each(multiply, threads.spans(len(rows), max(256, BLOCK_ENTRIES // len(square))))
        )
        return positions, rows

    def unconstrained(self) -> Core:
        width = self.design.width
        if width <= DIRECT_WIDTH or len(self.gram.parts) == 1:
            return self.as_core(*self.times(inverse(self.penalised_gram)))
        positions, rows = self.right_side()
        solved = self.gram.solve(rows[:, :width], self.stage.penalty.ridge)
        self.inner_product = float(np.vdot(solved, rows[:, :width]))
        return self.as_core(positions, padded_copy(solved))

    def solve(self, constraint: "Unconstrained", last: bool) -> Core:
        cores, stage = self.model.cores, self.stage
        if stage.samples is None and not stage.relaxation and not constraint.starts_from_old:
            _ = self.ridges  # they depend on the old core
            cores[self.core] = cores[self.core].emptied()  # the new core can have its memory
        new = constraint.with_shared_gram(self)
        if stage.samples is not None and self._is_zero(new):
            return cores[self.core]  # no sample hit a nonzero, and from a core of zeros there is no way back
        return constraint.relaxed(self, new, last) if stage.relaxation else new

    def _is_zero(self, core: Core) -> bool:
        if self.model.network.is_khatri_rao:  # the next solve needs this Gram matrix, so it costs no call
            return not core.gram(self.model.group, self.design.width).any()
        return not self.model.group.any(core.values.any())

    def fit(self) -> float | None:
        if self.inner_product is None or self.stage.samples is not None:
            return None
        inner = self.model.group.sum(self.inner_product) if self.modes else self.inner_product
        return fit_from(self.source.norm, inner, self.model.norm())


class SampledFibers(SharedGram):
    """The same with the weighted rows of a sketch, on both sides, for a core with a data mode."""

    def __init__(self, source: Source, model: Factorization, core: int, stage: Stage, sketch: Sketch) -> None:
        super().__init__(source, model, core, stage)
        self.sketch = sketch
        self.roots = np.sqrt(sketch.weights)[:, None]
        self.rows = sketch.rows(self.design)
        self.rows *= self.roots

    @cached_property
    def gram(self) -> Gram:
        matrix = self.model.group.sum(product(self.rows.T, self.rows))
        return Gram(self.design.bonds, self.model.network.ranks, [(self.design.bonds, matrix)])

    def _project(self, rows: Array) -> Rows:
        dtype = self.model.cores[self.design.cores[0]].values.dtype
        weighted = np.multiply(rows, self.roots, out=np.empty(rows.shape, dtype), casting="same_kind")
        return self.source.project_fibers(self.modes[0], self.sketch.sample(weighted))

    def right_side(self) -> Rows:
        return self._project(self.rows)

    def times(self, matrix: Array) -> Rows:
        """The matrix goes on the few design rows, and not on the many rows of the core."""
        return self._project(product(self.rows, matrix))
