"""Leading left singular vectors of a dense tensor's unfolding. Every process makes every call."""

import math
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.fitting.spectral.boxes import SpreadArray
from dtn.fitting.spectral.lines import Lines
from dtn.fitting.spectral.subspaces import MOST_STEPS, QUICK_STEPS, SPARE, Cut, gram_spectrum, iterate
from dtn.parallel.launch import local
from dtn.parallel.tall_qr import tall_qr
from dtn.tensors.blocks import corner_of, shape_of

GRAM_RESOLUTION = 1e-10  # squared singular values below this share of their sum need a QR
NORM_ROUNDING = 1e-12  # of a squared norm is set aside when a loss is found as a difference of two
SMALL_ENTRIES, SHORT_SIDE = 1 << 20, 256  # within both, exact vectors cost too little to estimate
LONG_SIDE = 4096  # from where iterating to the end beats a Gram matrix
MANY_PROCESSES = 8
FEWEST_LINES = 1024
FIRST_GUESS = 32  # of the rank that an error bound needs


class Split(NamedTuple):
    """An array as orthonormal vectors times its projection on them, and the squared norm that is lost."""

    basis: SpreadArray
    rest: SpreadArray
    lost: float


def _iterated(lines: Lines, rank: int, steps: int, seed: int) -> tuple[Array, Array]:
    """(squares, vectors) of a few more directions than `rank`."""
    columns = rank + SPARE
    if lines.width <= 3 * columns:
        return gram_spectrum(lines.gram)
    # A step without the Gram matrix costs as much as four of its columns for each of the basis's.
    # On many processes, summing that matrix takes longer than either.
    by_gram = lines.width <= 4 * QUICK_STEPS * columns and lines.group.size < MANY_PROCESSES
    times = lines.gram.__matmul__ if by_gram else lines.gram_times
    start = np.random.default_rng(seed).standard_normal((lines.width, columns))
    return iterate(times, start, rank, steps + by_gram, local())  # with the matrix, a step costs little


def _spectrum(lines: Lines, cut: Cut) -> tuple[Array, Array]:
    """The lines' descending squared singular values, at least as far as the cut, and their vectors."""
    if cut.rank and lines.width > max(SHORT_SIDE if cut.quick else LONG_SIDE, 8 * (cut.rank + SPARE)):
        return _iterated(lines, cut.rank, QUICK_STEPS if cut.quick else MOST_STEPS, cut.seed)
    squares, vectors = gram_spectrum(lines.gram)
    finest = squares[cut.count(squares) - 1] if cut.rank else cut.loss
    if (cut.rank and cut.quick) or finest > GRAM_RESOLUTION * squares.sum():
        return squares, vectors
    _, values, vectors = np.linalg.svd(lines.triangle())
    return values**2, vectors.T


def _stand_in(lines: Lines, rank: int, cut: Cut) -> Lines | None:
    """The lines from which to estimate so many vectors, or None if exact ones would cost no more."""
    count = 1 << math.ceil(math.log2(max(FEWEST_LINES, cut.lines * rank)))
    if 3 * count <= lines.count:
        return Lines(lines.array.sampled(lines.axes, count, cut.seed), lines.axes, lines.reserved)
    return lines if lines.width > max(SHORT_SIDE, 4 * (rank + SPARE)) else None


def _estimate(lines: Lines, rank: int, total: float, cut: Cut) -> tuple[Array, Array] | None:
    """Estimated (squares, vectors) of lines whose squared norm is `total`."""
    sample = _stand_in(lines, rank, cut)
    if sample is None or not (seen := sample.array.squared_norm()):
        return None
    squares, vectors = _iterated(sample, rank, QUICK_STEPS, cut.seed)
    return squares / seen * total, vectors


def _likely_enough(lines: Lines, cut: Cut, total: float) -> Array | None:
    """Vectors that probably lose less than the cut allows, or None if too many would be needed."""
    guess = min(FIRST_GUESS, lines.width // 3)
    while 0 < 3 * guess <= lines.width and (estimate := _estimate(lines, guess, total, cut)):
        squares, vectors = estimate
        unseen = total - squares.sum()
        needed = cut.count(squares, unseen)
        if unseen <= cut.loss and needed <= guess + SPARE // 2:
            return vectors[:, : needed + 1 + needed // 12]  # a sample flatters its own vectors
        # No vector that is still unseen holds more than the last one that was seen.
        fewest = needed + (unseen - cut.loss) / max(squares[-1], NORM_ROUNDING * total) * (unseen > cut.loss)
        guess = max(2 * guess, int(fewest))
    return None


class DenseUnfolding:
    """The matrix whose rows are the first `axes` axes. The work is done on lines along its short side.

    A basis is whole on every process if the matrix is wide. Otherwise each has the rows of its own lines.
    """

    def __init__(self, array: SpreadArray, axes: int, reserved: int = 0) -> None:
        self.axes, self.group, self.shape = axes, array.group, array.shape
        order = len(array.shape)
        self.wide = math.prod(array.shape[:axes]) <= math.prod(array.shape[axes:])
        if self.wide:
            self.lines = Lines(array, axes, reserved)
        else:
            self.lines = Lines(array.transposed([*range(axes, order), *range(axes)]), order - axes, reserved)

    def _times(self, vectors: Array) -> Array:
        """This process's rows of a tall matrix times the vectors."""
        values = self.lines.projected(vectors).values
        return values.reshape(len(values), math.prod(values.shape[1:])).T

    def _left(self, vectors: Array) -> Array:
        """The left vectors that go with some of the short side."""
        return np.ascontiguousarray(vectors) if self.wide else tall_qr(self.group, self._times(vectors))[0]

    def leading(self, cut: Cut) -> tuple[Array, float]:
        """(the basis, the squared norm that it loses)."""
        squares, vectors = _spectrum(self.lines, cut)
        count = cut.count(squares)
        return self._left(vectors[:, :count]), squares[count:].sum()

    def sketched(self, rank: int, spare: int, seed: int) -> Array:
        """The leading vectors of the matrix times a Gaussian one, which has `spare` more columns."""
        if self.wide:
            basis, triangle = tall_qr(local(), self.lines.sketch(rank + spare, seed))
        else:
            gaussian = np.random.default_rng([seed, 0]).standard_normal((self.lines.width, rank + spare))
            basis, triangle = tall_qr(self.group, self._times(gaussian))
        return basis @ np.linalg.svd(triangle)[0][:, :rank]

    def spread(self, basis: Array) -> SpreadArray:
        """A basis with this unfolding's row axes, and then one more."""
        shape = (*self.shape[: self.axes], basis.shape[1])
        if self.wide:
            return SpreadArray.from_whole(basis.reshape(shape), range(self.axes), self.group)
        box = (*self.lines.box[-self.axes :], slice(0, shape[-1]))
        return SpreadArray(basis.reshape(shape_of(box)), corner_of(box), shape, self.group)

    def projected(self, basis: Array, overwrite: bool = False, dtype: Any = np.float64) -> SpreadArray:
        """basisᵀ times the matrix, with one axis for the vectors and then its column axes."""
        if self.wide:
            return self.lines.projected(basis, overwrite, dtype)
        values = self.lines.combined(basis).T.reshape(basis.shape[1], *self.shape[self.axes :])
        return SpreadArray.from_whole(values, range(1, values.ndim), self.group)

    def _type_for(self, basis: Array, cut: Cut) -> Any:
        entries = basis.shape[1] * math.prod(self.shape[self.axes :])
        return np.float32 if entries > cut.most_doubles else np.float64

    def _estimated_at_rank(self, cut: Cut, rank: int, total: float) -> Split | None:
        if (estimate := _estimate(self.lines, rank, total, cut)) is None:
            return None
        squares, vectors = estimate
        basis = self._left(vectors[:, :rank])
        rest = self.projected(basis, dtype=self._type_for(basis, cut))
        lost, expected = total - rest.squared_norm(), total - squares[:rank].sum()
        # A loss far above the sample's own shows that the sample missed heavy lines.
        if lost > 1.5 * expected + NORM_ROUNDING * total:
            return None
        return Split(self.spread(basis), rest, lost)

    def _estimated_within_loss(self, cut: Cut, total: float) -> Split | None:
        """Whatever the sample was, a projection loses just the difference of the squared norms."""
        if cut.loss <= GRAM_RESOLUTION * total or (vectors := _likely_enough(self.lines, cut, total)) is None:
            return None
        basis = self._left(vectors)
        projection = Lines(self.projected(basis), 1, self.lines.reserved)
        squares, mixing = gram_spectrum(projection.gram)
        unseen = total - squares.sum() + NORM_ROUNDING * total
        if unseen > cut.loss:
            return None
        count = cut.count(squares, unseen)
        kept = np.ascontiguousarray(mixing[:, :count])
        rest = projection.projected(kept, overwrite=True)
        return Split(self.spread(basis @ kept), rest, unseen + squares[count:].sum())

    def split(self, cut: Cut, total: float | None = None) -> Split:
        """Cut the matrix down, overwriting it if it is disposable. `total` is its squared norm, if known.

        A quick cut first tries vectors from a sample, which saves the Gram matrix.
        """
        if cut.quick and (math.prod(self.shape) > SMALL_ENTRIES or self.lines.width > SHORT_SIDE):
            total = total or self.lines.array.squared_norm()
            if cut.rank:
                estimated = self._estimated_at_rank(cut, cut.rank, total)
            else:
                estimated = self._estimated_within_loss(cut, total)
            if estimated:
                return estimated
        basis, lost = self.leading(cut)
        return Split(self.spread(basis), self.projected(basis, True, self._type_for(basis, cut)), lost)
