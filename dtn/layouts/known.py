"""A tensor of which only the stored entries are known, with some of them held out of the fit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.layouts.copies import Copy
from dtn.layouts.entry_batches import squared_error
from dtn.layouts.halo import Halo
from dtn.layouts.sparse import SparseSource
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.routing import fingerprints
from dtn.tensors.sparse import SparseTensor

HELD_SHARE = 0.1
MOST_HELD = 1 << 15  # enough to measure an error to a fraction of a percent
FEWEST_HELD = 5


def held_out(columns: list[Array], share: float, seed: int) -> Array:
    """Which entries are held out. A hash of the coordinates decides, so the processes do not matter."""

    def choose(span: slice) -> Array:
        return fingerprints([column[span] for column in columns], seed) < np.uint64(share * 2.0**64)

    return np.concatenate(threads.each(choose, threads.spans(len(columns[0]), 1 << 14)))


def subset(x: SparseTensor, kept: Array) -> SparseTensor:
    """Every process makes this call."""
    values, *columns = threads.each(lambda array: array[kept], [x.values, *x.columns])
    return SparseTensor.from_sorted(columns, values, x.axes, x.group)


class KnownSource(SparseSource):
    """`parts` are arranged apart, over the same rows: the entries to fit, and then any held-out ones.

    Without a seed, nothing is held out. Every process makes every call.
    """

    def __init__(self, x: SparseTensor, groups: list[list[int]], seed: int | None) -> None:
        super().__init__(x, groups)
        self.seed = seed

    @cached_property
    def parts(self) -> list[SparseSource]:
        if self.seed is not None:
            held = held_out(self.x.columns, min(HELD_SHARE, MOST_HELD / max(1, self.x.nnz)), self.seed)
            if FEWEST_HELD <= self.group.sum(int(np.count_nonzero(held))) < self.x.nnz:
                return [self._part(subset(self.x, kept)) for kept in (~held, held)]
        return [self._part(self.x)]

    def _part(self, x: SparseTensor) -> SparseSource:
        part = SparseSource(x, self.groups)
        part.positions = self.positions
        return part

    def arrange(self, only_exact_cp: bool = False) -> None:
        for part in self.parts:
            part.arrange()

    def rooted(self, mode: int) -> tuple[Copy, list[Halo]]:
        """The entries to fit: a start that projects the tensor needs no third arrangement."""
        return self.parts[0].rooted(mode)

    def fitted_parts(self, holds_out: bool) -> list[SparseSource]:
        return self.parts[:1] if holds_out else self.parts

    def fitted_norm(self, holds_out: bool) -> float:
        return math.hypot(*(part.norm for part in self.fitted_parts(holds_out))) or self.norm

    def fit(self, model: Factorization) -> float:
        """Over the known entries."""
        if not self.norm:
            raise InputError("the fit over known entries needs stored entries that are not all zero")
        return 1 - math.sqrt(squared_error(self.parts, model)) / self.norm

    @cached_property
    def mean(self) -> float:
        return self.x.sum() / self.x.nnz

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the values or, if they are all but equal, their size."""
        size = self.norm / math.sqrt(self.x.nnz)
        spread = size * math.sqrt(max(0, 1 - (self.mean / size) ** 2))
        return spread if spread > 1e-7 * size else size

    def rounds(self, mode: int, most: int, parts: int) -> Iterator[tuple[slice, list[tuple[Copy, Halo]]]]:
        """The mode's rows, about `most` at a time: the owned ones, and the first parts' entries in them."""
        rooted = [part.rooted(mode) for part in self.parts[:parts]]
        marks = np.sort(self.group.concatenate(rooted[0][0].touched[mode][most::most]))
        edges = [0, *marks[:: self.group.size], np.iinfo(np.int64).max]
        for ends in zip(edges[:-1], edges[1:], strict=True):
            owned, pieces = slice(*np.searchsorted(self.positions[mode], ends)), []
            for copy, _ in rooted:
                first, last = np.searchsorted(copy.touched[mode], ends)
                starts = copy.starts[first : last + 1]
                span = slice(int(starts[0]), int(starts[-1]))
                ids, touched = tuple(column[span] for column in copy.ids), copy.touched[mode][first:last]
                piece = replace(copy, starts=starts - starts[0], ids=ids, values=copy.values[span])
                pieces.append((piece, Halo(self.group, touched, self.positions[mode][owned])))
            yield owned, pieces
