"""A train over a basis of each mode, small enough to be whole on every process.

It is what a cross approximation gives and what any network reduces to. Trains and Tucker models of
lower rank follow from it by SVDs. Nothing here is collective.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.parallel.tall_qr import local_triangle

_BATCH_ENTRIES = 1 << 18
_LONG_MODE = 128


def times_left(matrix: Array, core: Array) -> Array:
    return (matrix @ core.reshape(len(core), -1)).reshape(len(matrix), *core.shape[1:])


def advanced(rows: Array, weights: Array, core: Array) -> Array:
    """Each row, times the sum of the core's slices under its own weights."""
    return (weights[:, None] @ times_left(rows, core))[:, 0]


def left_orthonormal(cores: Sequence[Array]) -> list[Array]:
    """The same train, with its whole norm in the last core."""
    cores = list(cores)
    for k in range(len(cores) - 1):
        basis, triangle = np.linalg.qr(cores[k].reshape(-1, cores[k].shape[2]))
        cores[k] = basis.reshape(*cores[k].shape[:2], -1)
        cores[k + 1] = times_left(triangle, cores[k + 1])
    return cores


def _kept(singular: Array, rank: int | None, allowed: float) -> tuple[int, float]:
    """How many singular values to keep, and the sum of the squares of the rest."""
    tails = np.append(np.cumsum(singular[::-1] ** 2)[::-1], 0)
    count = max(1, int(np.count_nonzero(tails > allowed))) if rank is None else min(rank, len(singular))
    return count, float(tails[count])


def rounded(cores: Sequence[Array], ranks: Sequence[int] | None, error: float) -> tuple[list[Array], float]:
    """A left-orthonormal train, cut to `ranks` or else to a relative error; and the error made."""
    cores = list(cores)
    scale = float(np.abs(cores[-1]).max()) or 1.0  # squares of the norm itself may overflow
    cores[-1] = cores[-1] / scale
    squares, lost = float(np.vdot(cores[-1], cores[-1])) or 1.0, 0.0
    for k in range(len(cores) - 1, 0, -1):
        left, singular, right = np.linalg.svd(cores[k].reshape(len(cores[k]), -1), full_matrices=False)
        count, tail = _kept(
            singular, None if ranks is None else ranks[k - 1], (error**2 * squares - lost) / k
        )
        cores[k] = right[:count].reshape(count, *cores[k].shape[1:])
        cores[k - 1] = cores[k - 1] @ (left[:, :count] * singular[:count])
        lost += tail
    cores[0] = cores[0] * scale
    return cores, math.sqrt(lost / squares)


def mode_bases(
    cores: Sequence[Array], ranks: Sequence[int] | None, error: float
) -> tuple[list[Array], float]:
    """The Tucker factors of a left-orthonormal train, truncated one after another; and the error made."""
    centre = cores[-1] / (np.abs(cores[-1]).max() or 1.0)
    squares, lost, bases = float(np.vdot(centre, centre)) or 1.0, 0.0, []
    for k in range(len(cores) - 1, -1, -1):
        unfolded = centre.transpose(1, 0, 2).reshape(centre.shape[1], -1)
        left, singular, _ = np.linalg.svd(unfolded, full_matrices=False)
        allowed = (error**2 * squares - lost) / (k + 1)
        count, tail = _kept(singular, None if ranks is None else ranks[k], allowed)
        bases.append(left[:, :count])
        lost += tail
        triangle = local_triangle([(bases[-1].T @ centre).reshape(len(centre), -1).T])
        centre = cores[k - 1] @ triangle.T if k else centre
    return bases[::-1], math.sqrt(lost / squares)


def dense(cores: Sequence[Array]) -> Array:
    """Every entry of a train. Its halves are formed first, so that nothing is much larger than the result."""
    left, right = np.ones((1, 1)), np.ones((1, 1))
    for core in cores[: len(cores) // 2]:
        left = times_left(left, core).reshape(-1, core.shape[2])
    for core in reversed(cores[len(cores) // 2 :]):
        right = (core @ right).reshape(len(core), -1)
    return (left @ right).reshape([core.shape[1] for core in cores])


def _rows(basis: Array, matrices: Array, rng: np.random.Generator) -> Array:
    """For each matrix, a row of the basis in proportion to ‖row @ matrix‖²."""
    options = basis @ matrices
    sums = np.einsum("tia,tia->ti", options, options).cumsum(axis=1)
    return (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)


def _rows_by_rejection(basis: Array, matrices: Array, rng: np.random.Generator) -> Array:
    """The same, from proposals by the rows' own squares, of which one in `basis.shape[1]` is accepted."""
    squares, bounds = np.einsum("im,im->i", basis, basis), np.einsum("tma,tma->t", matrices, matrices)
    sums, rows, open_draws = squares.cumsum(), np.zeros(len(matrices), np.int64), np.arange(len(matrices))
    while len(open_draws):
        rows[open_draws] = proposed = sums.searchsorted(rng.random(len(open_draws)) * sums[-1])
        masses = np.square(basis[proposed, None] @ matrices[open_draws]).sum(axis=(1, 2))
        open_draws = open_draws[masses < rng.random(len(masses)) * squares[proposed] * bounds[open_draws]]
    return rows


@dataclass(frozen=True)
class BasisTrain:
    """`cores[k]` is (rank before, m, rank after), and `bases[k]` is (size of mode k, m)."""

    bases: list[Array]
    cores: list[Array]

    def finest_part(self, error: float) -> "BasisTrain":
        """What rounding to a relative error would take away; the whole train, if that is nothing."""
        whole = self.orthonormal()
        coarse, made = rounded(whole.cores, None, min(error, 0.5))
        if made < 1e-14:
            return whole
        cores = []
        for ours, theirs in zip(whole.cores, coarse, strict=True):
            before, width, after = ours.shape
            cores.append(np.zeros((before + len(theirs), width, after + theirs.shape[2])))
            cores[-1][:before, :, :after], cores[-1][before:, :, after:] = ours, theirs
        cores[0] = cores[0][:1] - cores[0][1:]
        cores[-1] = cores[-1].sum(axis=2, keepdims=True)
        return BasisTrain(whole.bases, left_orthonormal(cores))

    def at(self, coords: Array) -> Array:
        widest = max(core[0].size for core in self.cores)
        batches = np.array_split(coords, 1 + len(coords) * widest // _BATCH_ENTRIES)
        return np.concatenate([self.prefixes(batch)[-1][:, 0] for batch in batches])

    def prefixes(self, coords: Array) -> list[Array]:
        """Entry k is (count, rank): the product of the first k cores at each position."""
        rows = [np.ones((len(coords), 1))]
        for basis, core, positions in zip(self.bases, self.cores, coords.T, strict=True):
            rows.append(advanced(rows[-1], basis[positions], core))
        return rows

    def peak_near(self, coords: Array) -> Array:
        """From the largest value among some positions, climb once along each mode."""
        point = coords[np.abs(self.at(coords)).argmax()].copy()
        lefts, right = self.prefixes(point[None]), np.ones(1)
        for k in range(len(point) - 1, -1, -1):
            reduced = self.cores[k] @ right
            point[k] = np.abs(self.bases[k] @ (lefts[k][0] @ reduced)).argmax()
            right = reduced @ self.bases[k][point[k]]
        return point

    def orthonormal(self) -> "BasisTrain":
        """The same train, left-orthonormal over bases whose columns have a mean square of one."""
        bases, cores = [], []
        for basis, core in zip(self.bases, self.cores, strict=True):
            columns, triangle = np.linalg.qr(basis / math.sqrt(len(basis)))
            bases.append(columns * math.sqrt(len(basis)))
            cores.append(triangle @ core)
        return BasisTrain(bases, left_orthonormal(cores))

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Positions in proportion to the squares of an orthonormal train's values."""
        coords, vectors = np.empty((count, len(self.cores)), np.int64), np.ones((count, 1))
        for k in range(len(self.cores) - 1, -1, -1):
            basis, core = self.bases[k], self.cores[k]
            mixed = times_left(vectors, core.transpose(2, 1, 0))
            mixed /= np.abs(mixed).max() or 1.0
            coords[:, k] = (_rows_by_rejection if len(basis) > _LONG_MODE else _rows)(basis, mixed, rng)
            vectors = (basis[coords[:, k], None] @ mixed)[:, 0]
        return coords
