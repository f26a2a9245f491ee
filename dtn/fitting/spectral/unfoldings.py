"""Leading left singular vectors of a tensor's unfoldings. Every process makes every call."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.fitting.spectral.boxes import Boxed
from dtn.kernels.unfolding import gather_fibers, scatter_fibers
from dtn.layouts import SparseSource
from dtn.layouts.copies import distinct, renumbered
from dtn.layouts.halo import Halo
from dtn.networks.contraction import product
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.parallel import memory, threads
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.parallel.tall_qr import tall_qr, tall_triangle
from dtn.tensors.ordering import sorting_order

SPARE = 10  # columns beyond the rank, in a sketch or a subspace iteration
QUICK_STEPS, MOST_STEPS = 3, 100  # of subspace iteration
SHORT_MODE = 64  # a sparse mode up to this size takes one exact step
GRAM_RESOLUTION = 1e-10  # squared singular values below this share of their sum need a QR


@dataclass(frozen=True)
class Cut:
    """Keep `rank` vectors or, without one, the fewest that lose at most `loss` of the squared norm."""

    rank: int | None = None
    loss: float = 0.0
    quick: bool = False  # nearly leading vectors will do, since sweeps follow
    seed: int = 0

    def count(self, squares: Array, unseen: float = 0.0) -> int:
        """How many of the descending squared singular values to keep. `unseen` is the sum of any others."""
        if self.rank is not None:
            return min(self.rank, len(squares))
        return max(1, int((unseen + np.cumsum(squares[::-1]) > self.loss).sum()))


def _spectrum(gram: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(gram)
    return values[::-1].clip(0), vectors[:, ::-1]


def _iterate(
    times: Callable[[Array], Array], start: Array, rank: int, steps: int, group: Group
) -> tuple[Array, Array]:
    """Subspace iteration with a Gram matrix, on rows that `group` shares: (squares, vectors)."""
    image, captured = start, 0.0
    for _ in range(steps):
        basis = tall_qr(group, image)[0]
        image = times(basis)
        squares, mixing = _spectrum(group.sum(product(basis.T, image)))
        before, captured = captured, squares[:rank].sum()
        if captured - before <= 1e-9 * captured:
            break
    return squares, product(basis, np.ascontiguousarray(mixing))


class DenseUnfolding:
    """The matrix whose rows are the first `axes` axes. Its short side is whole on every process."""

    def __init__(self, array: Boxed, axes: int) -> None:
        self.axes, self.group, shape = axes, array.group, array.shape
        self.wide = math.prod(shape[:axes]) <= math.prod(shape[axes:])
        self.array = array.cut_along(range(axes, len(shape)) if self.wide else range(axes))
        self.matrix = self.array.matrix(axes)
        self.lines = self.matrix.T if self.wide else self.matrix  # this process's part of the long side

    def _gram(self, lines: Array) -> Array:
        width = lines.shape[1]
        with self.group.agreed():
            memory.require(self.group, 40 * width**2, f"the SVD of an unfolding of side {width}")
        shares = threads.shares(len(lines), max(width, (1 << 22) // width**2))
        return self.group.sum(sum(threads.each(lambda span: lines[span].T @ lines[span], shares)))

    def _by_qr(self) -> tuple[Array, Array]:
        width = self.lines.shape[1]
        spans = threads.spans(len(self.lines), max(8 * width, BLOCK_ENTRIES // width))
        _, values, vectors = np.linalg.svd(tall_triangle(self.group, (self.lines[span] for span in spans)))
        return values**2, vectors.T

    def _short_vectors(self, cut: Cut) -> tuple[Array, Array]:
        lines, width = self.lines, self.lines.shape[1]
        if cut.rank is not None and width > max(640 if cut.quick else 4096, 8 * (cut.rank + SPARE)):
            start = np.random.default_rng(cut.seed).standard_normal((width, cut.rank + SPARE))
            return _iterate(
                lambda basis: self.group.sum(product(lines.T, product(lines, basis))),
                *(start, cut.rank, QUICK_STEPS if cut.quick else MOST_STEPS, local()),
            )
        squares, vectors = _spectrum(self._gram(lines))
        finest = cut.loss if cut.rank is None else squares[cut.count(squares) - 1]
        return (squares, vectors) if cut.quick or finest > GRAM_RESOLUTION * squares.sum() else self._by_qr()

    def leading(self, cut: Cut) -> tuple[Array, float]:
        """(this process's rows of the vectors, the squared norm that they lose)."""
        squares, vectors = self._short_vectors(cut)
        count = cut.count(squares)
        kept = np.ascontiguousarray(vectors[:, :count])
        return kept if self.wide else tall_qr(self.group, product(self.matrix, kept))[0], squares[
            count:
        ].sum()

    def leading_in_sample(self, rank: int, stride: int, seed: int) -> tuple[Array, float]:
        """The same for a wide matrix, estimated from one in `stride` of its columns."""
        rng, count = np.random.default_rng([seed, self.group.process]), len(self.lines)
        picked = np.sort(rng.integers(max(1, count), size=count // stride))
        squares, vectors = _spectrum(self._gram(self.matrix.take(picked, axis=1).T))
        return np.ascontiguousarray(vectors[:, :rank]), stride * squares[rank:].sum()

    def sketched(self, rank: int, spare: int, seed: int) -> Array:
        """The leading vectors of the matrix times a Gaussian one, which has `spare` more columns."""
        rng = np.random.default_rng([seed, self.group.process * self.wide])
        image = np.zeros((len(self.matrix), rank + spare))
        for span in threads.spans(self.matrix.shape[1], 1 << 14):
            image += product(
                self.matrix[:, span], rng.standard_normal((span.stop - span.start, rank + spare))
            )
        basis, triangle = tall_qr(local(), self.group.sum(image)) if self.wide else tall_qr(self.group, image)
        return basis @ np.linalg.svd(triangle)[0][:, :rank]

    def boxed(self, basis: Array) -> Boxed:
        """Vectors from this unfolding, with its row axes and then one more."""
        array, axes, rank = self.array, self.axes, basis.shape[1]
        values = basis.reshape(*array.values.shape[:axes], rank)
        if self.wide:
            return Boxed.from_whole(values, range(axes), self.group)
        return Boxed(values, (*array.offset[:axes], 0), (*array.shape[:axes], rank), self.group)

    def projected(self, basis: Array) -> Boxed:
        """basisᵀ times the matrix, with one axis for the vectors and then its column axes."""
        array, axes, rank = self.array, self.axes, basis.shape[1]
        values = product(basis.T, self.matrix).reshape(rank, *array.values.shape[axes:])
        if self.wide:
            return Boxed(values, (0, *array.offset[axes:]), (rank, *array.shape[axes:]), self.group)
        return Boxed.from_whole(self.group.sum(values), range(1, values.ndim), self.group)


class SparseUnfolding:
    """The occupied rows and columns of one mode's unfolding. Each process has whole columns."""

    def __init__(self, source: SparseSource, mode: int) -> None:
        group, self.source, self.size = source.group, source, source.sizes[mode]
        own, values = source.columns[mode], source.x.values
        others = [column for other, column in enumerate(source.columns) if other != mode]
        if group.size > 1:
            route = Route(group, part_of(fingerprints(others), group.size))
            own, values, *others = map(route.send, [own, values, *others])
        order, first = sorting_order(others), np.zeros(len(values) + 1, bool)
        for column in (column[order] for column in others):
            first[1:-1] |= column[1:] != column[:-1]
        first[[0, -1]] = True
        self.halo = Halo(group, distinct(own), source.positions[mode])
        self.starts, self.values = np.flatnonzero(first), values[order]
        self.ids = renumbered(own, self.halo.touched, source.entries_stored)[order].astype(np.uint32)

    def _times(self, width: int, block: Callable[[Array], Array]) -> Array:
        """The matrix times another, of which `block(starts)` makes the rows for a run of columns."""
        out = np.zeros((len(self.halo.touched), width))
        for span in threads.spans(len(self.starts) - 1, BLOCK_ENTRIES // width):
            starts = self.starts[span.start : span.stop + 1]
            scatter_fibers(starts, self.ids, self.values, block(starts), out)
        return self.halo.reduce(padded_copy(out), width)[:, :width]

    def _gram_times(self, basis: Array) -> Array:
        rows, width = self.halo.fetch(Core(basis, self.halo.owned)), basis.shape[1]

        def block(starts: Array) -> Array:
            out = np.zeros((len(starts) - 1, width))
            gather_fibers(starts, self.ids, self.values, rows, out)
            return out

        return self._times(width, block)

    def _image(self, width: int, seed: int) -> Array:
        group = self.source.group
        with group.agreed():
            needed = 48 * width * (len(self.halo.touched) + width)
            memory.require(group, needed, f"finding {width} singular vectors of a mode of size {self.size}")
        rng = np.random.default_rng([seed, group.process])
        return self._times(width, lambda starts: rng.standard_normal((len(starts) - 1, width)))

    def sketched(self, rank: int, seed: int) -> Array:
        """An orthonormal basis of the matrix times a Gaussian one: the rows that this process owns."""
        return tall_qr(self.source.group, self._image(min(rank, self.size), seed))[0]

    def leading(self, cut: Cut) -> Array:
        """The rows that this process owns. Without a rank, it doubles a guess until the loss is met."""
        total, guess = self.source.norm**2, cut.rank or SPARE
        while True:
            width = guess + SPARE if cut.quick else 2 * guess + SPARE
            width = self.size if self.size <= max(width, SHORT_MODE) else width
            steps = 1 if width == self.size else QUICK_STEPS if cut.quick or not cut.rank else MOST_STEPS
            start = self._image(width, cut.seed)
            squares, vectors = _iterate(self._gram_times, start, guess, steps, self.source.group)
            unseen = max(total - squares.sum(), 0) + 1e-14 * total  # and what rounding may hide
            if cut.rank or width == self.size or unseen + squares[guess:].sum() <= cut.loss:
                return np.ascontiguousarray(vectors[:, : cut.count(squares, unseen)])
            guess *= 2
