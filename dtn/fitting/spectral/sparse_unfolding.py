"""Leading left singular vectors of a sparse tensor's unfoldings. Every process makes every call."""

from collections.abc import Callable

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.fitting.spectral.subspaces import MOST_STEPS, QUICK_STEPS, SPARE, Cut, iterate
from dtn.kernels.unfolding import gather_fibers, scatter_fibers
from dtn.layouts import SparseSource
from dtn.layouts.numbering import Numbering, distinct
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.parallel import memory, threads
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.parallel.tall_qr import tall_qr
from dtn.tensors.ordering import sorting_order

SHORT_MODE = 64  # a sparse mode up to this size takes one exact step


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
        self.halo = source.halo(mode, distinct(own))
        self.starts, self.values = np.flatnonzero(first), values[order]
        self.ids = Numbering(self.halo.touched).ids(own, np.uint32)[order]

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
            squares, vectors = iterate(self._gram_times, start, guess, steps, self.source.group)
            unseen = max(total - squares.sum(), 0) + 1e-14 * total  # and what rounding may hide
            if cut.rank or width == self.size or unseen + squares[guess:].sum() <= cut.loss:
                return np.ascontiguousarray(vectors[:, : cut.count(squares, unseen)])
            guess *= 2
