"""The least-squares problem for one core, whole or sketched. Every process makes every call."""

from functools import cached_property

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.layouts.source import Source
from dtn.networks.contraction import BATCH, Operand, contract, product
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.design import Design
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.networks.gram import Gram
from dtn.parallel import threads
from dtn.sampling.sketch import Sketch

Rows = tuple[Array | None, Array]  # the positions, if the core has a mode, and padded rows


class Problem:
    """Minimise ‖core Mᵀ - B‖ over one core, for the design matrix M and the unfolded tensor B.

    `inner` is this process's part of ⟨tensor, new model⟩, if the update found it on the way.
    """

    def __init__(self, source: Source, model: Factorization, core: int) -> None:
        self.source, self.model, self.core = source, model, core
        self.design, self.modes = Design.of(model, core), model.network.modes(core)
        self.inner: float | None = None

    @cached_property
    def gram(self) -> Gram:
        """MᵀM."""
        return self.design.gram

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

        def multiply(span: slice) -> float:
            solved = rows[span] @ square
            inner = float(np.vdot(solved, rows[span]))
            rows[span] = solved
            return inner

        self.inner = sum(
            threads.each(multiply, threads.spans(len(rows), max(256, BLOCK_ENTRIES // len(square))))
        )
        return positions, rows

    def as_core(self, positions: Array | None, rows: Array) -> Core:
        return Core.from_padded(rows, self.model.network.bond_shape(self.design.bonds), positions)


class SampledProblem(Problem):
    """The same with the weighted rows of a sketch, on both sides, for a core with a data mode."""

    def __init__(self, source: Source, model: Factorization, core: int, sketch: Sketch) -> None:
        super().__init__(source, model, core)
        self.indices, self.roots = sketch.indices, np.sqrt(sketch.weights)[:, None]
        self.rows = self.design.rows(sketch.indices)
        self.rows *= self.roots

    @cached_property
    def gram(self) -> Gram:
        matrix = self.model.group.sum(product(self.rows.T, self.rows))
        return Gram(self.design.bonds, self.model.network.ranks, [(self.design.bonds, matrix)])

    def _project(self, rows: Array) -> Rows:
        dtype = self.model.cores[self.design.cores[0]].values.dtype
        weighted = np.multiply(rows, self.roots, out=np.empty(rows.shape, dtype), casting="same_kind")
        return self.source.project_fibers(self.modes[0], self.indices, weighted)

    def right_side(self) -> Rows:
        return self._project(self.rows)

    def times(self, matrix: Array) -> Rows:
        """The matrix goes on the few design rows, and not on the many rows of the core."""
        return self._project(product(self.rows, matrix))


class SampledEntries(Problem):
    """The sketched problem of a core with no data mode, whose design rows name single entries.

    Such a core can be wide, so its rows stay Kronecker products of their parts.
    """

    def __init__(self, source: Source, model: Factorization, core: int, sketch: Sketch) -> None:
        super().__init__(source, model, core)
        group, design, self.weights = model.group, self.design, sketch.weights
        counts = group.counts(len(sketch.indices))
        first = counts[: group.process].sum()
        self.values = source.entries(group.concatenate(sketch.indices, counts))[
            first : first + len(self.weights)
        ]
        self.parts = [
            (part.rows(sketch.indices[:, design.within(part)]), part.bonds) for part in design.parts
        ]
        self.shape = model.network.bond_shape(design.bonds)
        self.spans = threads.spans(len(self.weights), BATCH_ENTRIES * max(self.shape) // design.width)

    def _operands(self, span: slice) -> list[Operand]:
        shape = self.model.network.bond_shape
        return [(rows[span].reshape(-1, *shape(bonds)), BATCH + bonds) for rows, bonds in self.parts]

    def _weighted_sum(self, core: Array | None = None) -> Array:
        """Mᵀ W M core or, with no core, Mᵀ W values."""
        bonds = self.design.bonds

        def piece(share: slice) -> Array:
            total = np.zeros(self.shape)
            for span in self.spans[share]:
                rows, given = self._operands(span), self.values[span]
                if core is not None:
                    given = contract([(core.reshape(self.shape), bonds), *rows], BATCH)
                total += contract([(given * self.weights[span], BATCH), *rows], bonds)
            return total

        pieces = threads.each(piece, threads.shares(len(self.spans), 1))
        return self.model.group.sum(sum(pieces)).reshape(1, -1)

    @cached_property
    def gram(self) -> Gram:
        bonds, width = self.design.bonds, self.design.width
        matrix = np.zeros((width, width))
        for span in threads.spans(len(self.weights), max(width, BATCH_ENTRIES // width)):
            rows = contract([(np.sqrt(self.weights[span]), BATCH), *self._operands(span)], BATCH + bonds)
            matrix += product(rows.reshape(-1, width).T, rows.reshape(-1, width))
        return Gram(bonds, self.model.network.ranks, [(bonds, self.model.group.sum(matrix))])

    def right_side(self) -> Rows:
        rows = padded_zeros(1, self.design.width, float)
        rows[:, : self.design.width] = self._weighted_sum()
        return None, rows

    def iterate(self, ridge: float, steps: int = 100) -> Array:
        """Conjugate gradients from the present core, preconditioned by the exact Kronecker Gram matrix."""
        wanted, exact = self._weighted_sum(), self.design.gram
        core = self.model.cores[self.core].matrix.astype(np.float64)
        residual = wanted - self._weighted_sum(core) - ridge * core
        direction = exact.solve(residual, ridge)
        size = np.vdot(residual, direction)
        enough = max(1e-8 * size, 1e-28 * np.vdot(wanted, exact.solve(wanted, ridge)))
        for _ in range(steps):
            image = self._weighted_sum(direction) + ridge * direction
            if size <= enough or (curvature := np.vdot(direction, image)) <= 0:
                break
            core, residual = core + size / curvature * direction, residual - size / curvature * image
            smoothed, before = exact.solve(residual, ridge), size
            size = np.vdot(residual, smoothed)
            direction = smoothed + size / before * direction
        return core
