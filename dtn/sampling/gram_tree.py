"""Drawing a core's rows in proportion to (row . z)², in log(rows) steps. Every process makes every call.

The tree's nodes are Gram matrices of runs of rows, kept as running sums of their upper triangles.
"""

import math
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.kernels import draws
from dtn.networks.core import Core
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route
from dtn.sampling import Drawn
from dtn.sampling.sharing import Split, answered

FAN_OUT = 16  # a level of the processes' tree has at least so many branches, if it has the processes
LEVEL_BYTES = 1 << 19  # and more, as long as their Gram matrices fit in these


def _descend(grams: Array, vectors: Array, uniforms: Array, width: int) -> Array:
    """A block for each vector. Even one with no mass anywhere gets a block that has rows."""
    drawn, traces = (
        np.zeros(len(vectors), np.int64),
        grams[:, np.cumsum([0, *range(width, 1, -1)])].sum(axis=1),
    )
    grams = grams[: np.argmax(traces) + 1]

    def walk(span: slice) -> None:
        draws.descend(grams, vectors[span], uniforms[span], np.empty(grams.shape[1]), drawn[span])

    threads.each(walk, threads.shares(len(vectors), 256) if len(grams) > 1 else [])
    return drawn


class LocalTree:
    """Over the first columns of a matrix on this process."""

    def __init__(self, matrix: Array, width: int) -> None:
        self.matrix, self.leaf, upper = matrix, max(8, width), np.triu_indices(width)
        self.grams = np.zeros((max(1, -(-len(matrix) // self.leaf)), len(upper[0])))

        def build(span: slice) -> None:
            rows = np.zeros(((span.stop - span.start) * self.leaf, width))
            held = matrix[span.start * self.leaf : span.stop * self.leaf, :width]
            rows[: len(held)] = held
            leaves = rows.reshape(-1, self.leaf, width)
            self.grams[span] = (leaves.transpose(0, 2, 1) @ leaves)[:, upper[0], upper[1]]

        threads.each(build, threads.spans(len(self.grams), (1 << 17) // self.leaf**2))
        np.cumsum(self.grams, axis=0, out=self.grams)

    def draw(self, vectors: Array, rng: np.random.Generator) -> Array:
        uniforms, drawn = rng.random((2, len(vectors))), np.zeros(len(vectors), np.int64)

        def walk(span: slice) -> None:
            some, grams = vectors[span], self.grams
            if len(grams) > 1:
                draws.descend(grams, some, uniforms[0, span], np.empty(grams.shape[1]), drawn[span])
            draws.scan_leaves(self.matrix, some, uniforms[1, span], np.empty(self.leaf), drawn[span])

        threads.each(walk, threads.shares(len(vectors), 256))
        return drawn.view(np.uint64)


class Level(NamedTuple):
    """The branches of this process's node: a process in each, and the running sums of their Gram matrices."""

    partners: Array
    grams: Array


def _partners(group: Group, most: int) -> list[Array]:
    """For each level from the root down, this process's counterpart in each branch of its node."""
    depth = math.ceil(math.log(group.size, most) - 1e-9)
    first, count, levels = 0, group.size, []
    for left in range(depth, 0, -1):
        branches = min(count, math.ceil(count ** (1 / left) - 1e-9))
        edges = first + count * np.arange(branches + 1) // branches
        own = np.searchsorted(edges, group.process, "right") - 1
        first, count = int(edges[own]), int(edges[own + 1] - edges[own])
        levels.append(edges[:-1] + (group.process - first) % np.diff(edges))
    return levels


class GramTree:
    """The processes are the top levels of the tree, and each holds only the nodes on its own path."""

    def __init__(self, core: Core, group: Group) -> None:
        self.group = group
        self.rows = rows = Split(core, group)
        self.light = LocalTree(rows.light, rows.width)
        self.levels: list[Level] = []
        total = self.light.grams[-1:]
        for partners in reversed(_partners(group, max(FAN_OUT, LEVEL_BYTES // total.nbytes))):
            route = Route(group, partners)
            grams = np.cumsum(route.back(np.repeat(total, route.arriving.sum(), axis=0)), axis=0)
            self.levels.insert(0, Level(partners, grams))
            total = grams[-1:]
        rows.share(np.zeros(0))
        self.heavy = LocalTree(rows.heavy, rows.width)
        self.heavy_or_light = np.concatenate([self.heavy.grams[-1:], self.heavy.grams[-1:] + total])

    @classmethod
    def of(cls, core: Core, group: Group) -> "GramTree":
        return core.derived("gram tree", lambda: cls(core, group))

    def _draw_light(self, levels: list[Level], vectors: Array, rng: np.random.Generator) -> Drawn:
        if not levels:
            return Drawn(self.rows.light, self.rows.positions, self.light.draw(vectors, rng))
        branches = _descend(levels[0].grams, vectors, rng.random(len(vectors)), self.rows.width)
        route = Route(self.group, levels[0].partners[branches])
        below = self._draw_light(levels[1:], route.send(vectors), rng)
        return answered(self.group, [route], [below], self.rows.width)[0]

    def draw(self, vectors: Array, rng: np.random.Generator) -> Drawn:
        """One row for each vector z."""
        vectors = np.ascontiguousarray(vectors, np.float64)
        if not len(self.rows.heavy):
            return self._draw_light(self.levels, vectors, rng)
        is_heavy = _descend(self.heavy_or_light, vectors, rng.random(len(vectors)), self.rows.width) == 0
        light = self._draw_light(self.levels, vectors[~is_heavy], rng)
        return self.rows.joined(is_heavy, self.heavy.draw(vectors[is_heavy], rng), light)
