"""A cross approximation that grows by one pivot a core, and keeps using the values that it has paid for.

Each mode has a basis, made of whole fibers, and is otherwise read only at that basis's pivots. Each bond
has rows, which are among (rows of the bond before) x (pivots of the mode), and as many columns, which are
the tails of points where the train was wrong. So a core costs rank x basis x rank values, however long
its mode is. Every process makes every call, and holds the whole skeleton.

A head or a tail is a full row of coordinates with zeros in the other modes, so they join by adding.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dtn.arrays import Array
from dtn.networks.trains import BasisTrain

ROUNDING = 1e-14  # a smaller residual, relative to the terms that make it, may be rounding alone
BLAMED = 0.01  # a core grows if its part of the error is at least this share of the largest part


def _extended(basis: Array, residual: Array, pivot: tuple[int, ...]) -> Array:
    """A basis that is the identity at its pivots, with one more column and pivot."""
    column = (residual / residual[pivot])[..., None]
    return np.concatenate([basis - column * basis[pivot], column], axis=-1)


def _residual(basis: Array, column: Array, at_pivots: Array) -> Array:
    """What interpolation leaves of a column, without the entries that may be rounding alone."""
    residual = column - basis @ at_pivots
    residual[np.abs(residual) <= ROUNDING * (np.abs(basis) @ np.abs(at_pivots))] = 0
    return residual


class _Link:
    """A mode and the bond after it. `basis` and `core` are the identity at `pivots` and at `rows`."""

    def __init__(self, mode: int, point: Array) -> None:
        self.mode, self.order = mode, len(point)
        self.pivots = [int(point[mode])]
        self.basis = np.empty((0, 1))
        self.clear_bond(1)

    def clear_bond(self, rows_before: int) -> None:
        self.rows: tuple[list[int], list[int]] = [], []  # of the bond before, and pivots of the mode
        self.heads, self.tails = np.zeros((2, 0, self.order), np.int64)
        self.core = np.zeros((rows_before, len(self.pivots), 0))
        # The values at the rows and tails are L U; these are the inverse of L, and U.
        self.elimination, self.upper = np.zeros((2, 0, 0))

    def tail(self, point: Array, with_mode: bool = False) -> Array:
        tail = point.copy()
        tail[: self.mode + (not with_mode)] = 0
        return tail

    def grid(self, heads: Array, positions: Sequence[int] | Array, tails: Array) -> Array:
        """(heads, positions, tails, order) coordinates."""
        points = (heads[:, None] + tails)[:, None].repeat(len(positions), axis=1)
        points[..., self.mode] = np.asarray(positions)[:, None]
        return points

    def add_fiber(self, fiber: Array, least: float) -> bool:
        """Widen the basis, unless it already holds the fiber."""
        residual = _residual(self.basis, fiber, fiber[self.pivots])
        if abs(residual[pivot := int(np.abs(residual).argmax())]) <= least:
            return False
        self.basis = _extended(self.basis, residual, (pivot,))
        self.pivots.append(pivot)
        return True

    def add_column(self, column: Array, tail: Array, heads: Array, sizes: Array, least: float) -> bool:
        """Lengthen the bond by a tail, and by the row where the residual times `sizes` is largest."""
        at_rows, rank = column[self.rows], len(self.tails)
        residual = _residual(self.core, column, at_rows)
        weighted = np.abs(residual) * sizes
        before, pivot = divmod(int(weighted.argmax()), column.shape[1])
        if weighted[before, pivot] <= least:
            return False
        elimination, upper = np.eye(rank + 1), np.zeros((rank + 1, rank + 1))
        elimination[:rank, :rank], elimination[rank, :rank] = self.elimination, -self.core[before, pivot]
        upper[:rank, :rank], upper[:rank, rank] = self.upper, self.elimination @ at_rows
        upper[rank, rank] = residual[before, pivot]
        self.elimination, self.upper = elimination, upper
        self.core = _extended(self.core, residual, (before, pivot))
        self.rows[0].append(before)
        self.rows[1].append(pivot)
        self.heads = np.concatenate([self.heads, heads[before : before + 1]])
        self.heads[-1, self.mode] = self.pivots[pivot]
        self.tails = np.concatenate([self.tails, tail[None]])
        return True

    def add_values(self, values: Array, axis: int) -> None:
        """Take in the values at all the tails, for a new row before (axis 0) or a new pivot (axis 1)."""
        # Reversed, Uᵀ is upper triangular, so the solver exchanges no rows.
        lower = np.linalg.solve(self.upper.T[::-1, ::-1], values.reshape(-1, len(self.tails)).T[::-1])
        added = (lower[::-1].T @ self.elimination).reshape(values.shape)
        self.core = np.concatenate([self.core, added], axis)


class Skeleton:
    """It starts at rank one, through a point where the function is not zero."""

    def __init__(self, values: Callable[[Array], Array], shape: Sequence[int], point: Array) -> None:
        self._values, self._shape = values, shape
        self._start = np.zeros((1, len(shape)), np.int64)
        self.links = [_Link(mode, point) for mode in range(len(shape))]
        value = values(point[None]).reshape(1, 1)
        for link in self.links:
            link.add_column(value, link.tail(point), self._heads(link), np.ones(1), 0)
        fibers = self._at([self._fiber(link, 0, point) for link in self.links])
        for link, fiber in zip(self.links, fibers, strict=True):
            link.basis = fiber[0] / value

    @property
    def ranks(self) -> list[int]:
        return [len(link.tails) for link in self.links[:-1]]

    @property
    def train(self) -> BasisTrain:
        cores = [link.core for link in self.links]
        cores[-1] = cores[-1] * self.links[-1].upper
        return BasisTrain([link.basis for link in self.links], cores)

    def _heads(self, link: _Link) -> Array:
        return self.links[link.mode - 1].heads if link.mode else self._start

    def _fiber(self, link: _Link, row: int, point: Array) -> Array:
        positions = np.arange(self._shape[link.mode])
        return link.grid(self._heads(link)[row : row + 1], positions, link.tail(point)[None])

    def _at(self, grids: list[Array]) -> list[Array]:
        """The values on several grids, from one batch."""
        if not grids:
            return []
        values = self._values(np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in grids]))
        found, start = [], 0
        for grid in grids:
            stop = start + grid.size // grid.shape[-1]
            found.append(values[start:stop].reshape(grid.shape[:-1]))
            start = stop
        return found

    def grow(self, point: Array, weights: list[Array], scale: float) -> bool:
        """Mend the cores that are to blame for the error at a point. Returns whether any has changed.

        `weights[k]` is the product of the first k cores there. `scale` is a typical size of the values.
        """
        exact = self._at([self._heads(link) + link.tail(point, with_mode=True) for link in self.links])
        # Entry k uses the train for the first k modes only, so the steps between entries sum to the error.
        blame = np.abs(np.diff([*map(np.dot, weights, exact), weights[-1][0]]))
        least = max(BLAMED * blame.max(), ROUNDING * scale)
        blamed = [link for link in self.links if blame[link.mode] > least]
        grids = [link.grid(self._heads(link), link.pivots, link.tail(point)[None]) for link in blamed]
        columns = {link: values[:, :, 0] for link, values in zip(blamed, self._at(grids), strict=True)}

        fibers = {}
        for link, column in columns.items():
            if len(link.pivots) < len(link.basis):
                missed = weights[link.mode] * (exact[link.mode] - column @ link.basis[point[link.mode]])
                if abs(missed.sum()) > least / 2:
                    fibers[link] = self._fiber(link, int(np.abs(missed).argmax()), point)
        found = zip(fibers, self._at(list(fibers.values())), strict=True)
        widened = [link for link, fiber in found if link.add_fiber(fiber.ravel(), ROUNDING * scale)]
        grids = [
            link.grid(self._heads(link), link.pivots[-1:], np.vstack([link.tails, link.tail(point)]))
            for link in widened
        ]
        for link, values in zip(widened, self._at(grids), strict=True):
            link.add_values(values[:, :, :-1], axis=1)
            columns[link] = np.hstack([columns[link], values[:, :, -1]])

        following, heads = [], [self._heads(link) for link in self.links]
        bonds = [link for link in blamed if link is not self.links[-1]]
        for link, sizes in zip(bonds, self._row_sizes(bonds), strict=True):
            # A row that matters little on average may matter at this point.
            here = np.abs(weights[link.mode][:, None] * link.basis[point[link.mode]])
            sizes, smallest = np.maximum(sizes, here / 4), max(least / 16, ROUNDING * scale)
            if link.add_column(columns[link], link.tail(point), heads[link.mode], sizes, smallest):
                following.append(self.links[link.mode + 1])
        grids = [link.grid(self._heads(link)[-1:], link.pivots, link.tails) for link in following]
        for link, values in zip(following, self._at(grids), strict=True):
            link.add_values(values, axis=0)
        return bool(widened or following)

    def _row_sizes(self, wanted: list[_Link]) -> list[Array]:
        """For these links, (rows before, pivots): how far a change in a row moves the train, on average."""
        gram = np.ones((1, 1))
        sizes: list[Array] = []
        for link in self.links[: wanted[-1].mode + 1] if wanted else ():
            own = link.basis.T @ link.basis / len(link.basis)
            if link is wanted[len(sizes)]:
                sizes.append(np.sqrt(np.abs(gram.diagonal()[:, None] * own.diagonal())))
            rank = link.core.shape[2]
            weighted = gram @ (own @ link.core).reshape(len(gram), -1)
            gram = link.core.reshape(-1, rank).T @ weighted.reshape(-1, rank)
        return sizes

    def choose_rows_again(self) -> None:
        """A row that was the best of few may be a poor one among those that came later, and magnify errors.

        This keeps the tails, and picks each bond's rows with all of them in view.
        """
        for link in self.links:
            heads, tails = self._heads(link), link.tails
            (values,) = self._at([link.grid(heads, link.pivots, tails)])
            link.clear_bond(len(heads))
            for _ in tails:
                misses = np.abs(values - link.core @ values[link.rows]).max(axis=(0, 1))
                worst = int(misses.argmax())
                if not link.add_column(values[:, :, worst], tails[worst], heads, np.ones(1), 0):
                    break
