"""Least squares over the known entries alone. Each row of a core then has its own normal equations.

Every process makes every call.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.fitting.constrained.nonnegative import TRACE
from dtn.fitting.constrained.scales import column_means, with_matrix
from dtn.fitting.problems import Problem
from dtn.fitting.updates import LeastSquares
from dtn.kernels import rowwise
from dtn.layouts import SparseSource, products
from dtn.layouts.copies import Copy
from dtn.layouts.known import KnownSource
from dtn.networks.contraction import BATCH, Operand, contract, plan
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads

ROUND_ENTRIES = 1 << 20  # numbers in the Gram matrices that are held at a time
PASSES = 50  # of coordinate descent, for a nonnegative row
CORE_STEPS = 8  # of a solve for a core with no data mode, which the next sweep carries on


def _in_blocks(rows: Array) -> Array:
    """Padded rows, at least as wide as the kernel's block."""
    return (
        rows if rows.shape[1] >= rowwise.BLOCK else np.pad(rows, ((0, 0), (0, rowwise.BLOCK - rows.shape[1])))
    )


def _fetched(part: SparseSource, model: Factorization, mode: int) -> Array:
    return part.rooted(mode)[1][mode].fetch(model.cores[model.network.core_of(mode)])


def _slices(model: Factorization, mode: int, rows: Array, ids: Array) -> Operand:
    network, core = model.network, model.network.core_of(mode)
    taken = rows[:, : network.width(core)].take(ids, axis=0)
    return taken.reshape(len(ids), *network.bond_shape(network.bonds(core))), BATCH + network.bonds(core)


def _normal_equations(design: Design, copy: Copy, fetched: Sequence[Array], side: int) -> Array:
    """For each root, the matrix of `rowwise.normal_equations`, as one row."""
    model, width = design.model, design.width
    plain = model.network.is_khatri_rao

    def fill(_: slice, starts: Array, out: Array) -> None:
        ids, values, factors = copy.ids, copy.values, tuple(fetched)
        if not plain:
            span = slice(int(starts[0]), int(starts[-1]))
            slices = {
                model.network.core_of(mode): _slices(model, mode, rows, column[span])
                for mode, rows, column in zip(copy.modes[1:], fetched, ids, strict=True)
            }
            starts, values = starts - starts[0], values[span]
            factors = (_in_blocks(padded_copy(design.contracted(slices, len(values)))),)
            ids = (np.arange(len(values), dtype=np.uint32),)
        scratch, grams = padded_zeros(int(rowwise.BATCH), side, float), out.reshape(-1, side, side)
        rowwise.normal_equations(starts, ids, values, copy.table, factors, width, scratch, grams)

    most = max(1 << 15, len(copy.values) // (8 * threads.count())) if plain else design.batch
    return products.by_root(copy, most, padded_zeros(len(copy.starts) - 1, side * side, float), fill)


def _batches(parts: Sequence[SparseSource], model: Factorization) -> Iterator[tuple[list[Operand], Array]]:
    """This process's entries, as the slices of each core with a data mode, and the values."""
    modes, network = range(len(model.axes)), model.network
    terms = [BATCH * len(network.modes(core)) + network.bonds(core) for core in range(len(model.cores))]
    widest = max(plan(terms, BATCH, {**network.ranks, BATCH: 1024}).largest // 1024, *network.ranks.values())
    size = max(64, BATCH_ENTRIES // 2 // widest)
    fetched = [[_fetched(part, model, mode) for mode in modes] for part in parts]
    for part, rows in zip(parts, fetched, strict=True):
        copy = part.rooted(0)[0]
        for roots, starts in copy.pieces(size):
            span = slice(int(starts[0]), int(starts[-1]))
            first = np.repeat(np.arange(roots.start, roots.stop), np.diff(starts).astype(np.int64))
            ids = [first, *(column[span] for column in copy.ids)]
            yield [_slices(model, mode, rows[mode], ids[mode]) for mode in modes], copy.decoded(span)


def _modeless(model: Factorization, but: int | None = None) -> list[Operand]:
    cores = [core for core in range(len(model.cores)) if not model.network.modes(core) and core != but]
    return [(model.cores[core].values, model.network.bonds(core)) for core in cores]


def squared_error(parts: Sequence[SparseSource], model: Factorization) -> float:
    errors = (
        values - contract([*slices, *_modeless(model)], BATCH) for slices, values in _batches(parts, model)
    )
    return model.group.sum(float(sum(error @ error for error in errors)))


@dataclass
class Completion(LeastSquares):
    """The columns in `offsets`, and all those of `anchors`, are drawn towards their means."""

    offsets: dict[int, Array] = field(default_factory=dict)
    nonnegative: Sequence[int] = ()
    anchors: Sequence[int] = ()
    offset_ridge: float = 0.0
    anchor_ridge: float = 0.0
    centres: dict[int, Array] = field(default_factory=dict)  # in place of the means
    relaxation: float = 0.0
    parts: int = 2  # how many of the source's parts are fitted
    needs_old_core: ClassVar[bool] = True

    @property
    def is_plain(self) -> bool:
        return False

    def __call__(self, problem: Problem) -> Core:
        assert isinstance(problem.source, KnownSource)
        return (self._by_rows if problem.modes else self._whole)(problem, problem.source)

    def _by_rows(self, problem: Problem, source: KnownSource) -> Core:
        """It leaves this process's part of the squared error in `problem.inner`."""
        model, core, mode, width = problem.model, problem.core, problem.modes[0], problem.design.width
        old, none = source.conformed(model, core), np.zeros(width, bool)
        rows, offsets = padded_copy(old.matrix), self.offsets.get(core, none)
        anchored = core in self.anchors
        terms = (
            np.flatnonzero(~self.ones.get(core, none)),
            np.where(offsets, self.offset_ridge, self.anchor_ridge if anchored else self.ridge),
            np.where(offsets | anchored, self.centres.get(core, column_means(model, core)), 0.0),
            PASSES * (core in self.nonnegative),
            float(self.relaxation),
        )
        others = source.rooted(mode)[0].modes[1:]
        fetched = [
            [_in_blocks(_fetched(part, model, m)) for m in others] for part in source.parts[: self.parts]
        ]
        side, squares = rowwise.BLOCK * (1 + width // rowwise.BLOCK), 0.0
        for owned, pieces in source.rounds(mode, max(16, ROUND_ENTRIES // side**2), self.parts):
            grams, *rest = (
                halo.reduce(_normal_equations(problem.design, copy, factors, side), side * side)
                for (copy, halo), factors in zip(pieces, fetched, strict=False)
            )
            grams, mine = sum(rest, grams).reshape(-1, side, side), rows[owned]
            jobs = [(grams[share], *terms, mine[share]) for share in threads.shares(len(mine), 64)]
            squares += sum(threads.each(lambda job: rowwise.solve_rows(*job), jobs))
        problem.inner = squares
        if offsets.any() and not model.group.any(rows[:, :width][:, offsets].any()):
            # CP would give their component a weight of zero, and lose its constant columns.
            rows[:, np.flatnonzero(offsets)] = TRACE * source.spread
        return problem.as_core(old.positions, rows)

    def _whole(self, problem: Problem, source: KnownSource) -> Core:
        """A core with no data mode: conjugate gradients, which pass over the entries once a step."""
        model, core, bonds = problem.model, problem.core, problem.design.bonds
        old, rest = model.cores[core], _modeless(model, but=core)

        def slope(at: Array, weight: float) -> Array:
            """Mᵀ (weight * values - M at) - ridge * at."""
            total = np.zeros(old.values.shape)
            for slices, values in _batches(source.parts[: self.parts], model):
                fitted = contract([(at.reshape(total.shape), bonds), *slices, *rest], BATCH)
                total += contract([(weight * values - fitted, BATCH), *slices, *rest], bonds)
            return model.group.sum(total).reshape(1, -1) - self.ridge * at

        solution, guide = old.matrix, Design.of(_weighted_by_counts(source, model), core).gram
        residual = slope(solution, 1)
        direction = guide.solve(residual, self.ridge)
        size = np.vdot(residual, direction)
        enough = 1e-3 * size
        for _ in range(CORE_STEPS):
            if size <= enough or (curvature := -float(np.vdot(direction, image := slope(direction, 0)))) <= 0:
                break
            solution, residual = solution + size / curvature * direction, residual + size / curvature * image
            smoothed, before = guide.solve(residual, self.ridge), size
            size = np.vdot(residual, smoothed)
            direction = smoothed + size / before * direction
        return with_matrix(old, solution)

    def fit(self, problem: Problem) -> float:
        """Over the entries that are being fitted."""
        assert isinstance(problem.source, KnownSource)
        parts, model = problem.source.parts[: self.parts], problem.model
        norm = math.hypot(*(part.norm for part in parts)) or problem.source.norm
        squares = 0.0 if problem.inner is None else model.group.sum(problem.inner)
        if squares < 1e-9 * norm**2:  # what the normal equations gave may be only rounding
            squares = squared_error(parts, model)
        return 1 - math.sqrt(squares) / norm


def _weighted_by_counts(source: KnownSource, model: Factorization) -> Factorization:
    """A model whose Gram matrices would be those over the known entries, if the modes were independent."""
    cores, total = list(model.cores), source.entries_stored
    for mode in range(len(model.axes)):
        (copy, halos), number = source.rooted(mode), model.network.core_of(mode)
        counts = halos[mode].reduce(np.diff(copy.starts).astype(float)[:, None], 1)
        core = source.conformed(model, number)
        cores[number] = with_matrix(core, core.matrix * np.sqrt(counts * total ** (1 / len(model.axes) - 1)))
    return replace(model, cores=cores)
