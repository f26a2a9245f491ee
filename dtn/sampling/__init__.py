"""Samplers of the rows of a design matrix.

A sampler is a function `(design, count, rng)` that gives `Draws` for at most `count + 1` draws with
replacement. Every process makes the call, with its own count and its own random stream.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.networks.design import Design


class Drawn(NamedTuple):
    """Draw t from one core is row `rows[t]` of `matrix`, and of `positions`. The matrix may be padded."""

    matrix: Array
    positions: Array
    rows: Array

    def at(self, draws: Array) -> "Drawn":
        return Drawn(self.matrix, self.positions, self.rows.take(draws))

    @property
    def drawn_positions(self) -> Array:
        return self.positions.take(self.rows.view(np.int64))

    @classmethod
    def joined(cls, rounds: Sequence["Drawn"]) -> "Drawn":
        if all(each.matrix is rounds[0].matrix for each in rounds):
            return rounds[0]._replace(rows=np.concatenate([each.rows for each in rounds]))
        matrix = np.concatenate([each.matrix[each.rows] for each in rounds])
        positions = np.concatenate([each.drawn_positions for each in rounds])
        return cls(matrix, positions, np.arange(len(matrix), dtype=np.uint64))

    def compact(self) -> "Drawn":
        """Without the rows that were not drawn."""
        used, rows = np.unique(self.rows, return_inverse=True)
        return Drawn(self.matrix[used], self.positions[used], rows.astype(np.uint64))


class Draws(NamedTuple):
    """`indices` is (draws, modes). A sampler that had to fetch the cores' rows keeps them, by mode."""

    indices: Array
    probabilities: Array
    fetched: Sequence[Drawn] | None = None

    @classmethod
    def from_rounds(cls, rounds: Sequence[tuple[Sequence[Drawn], Array]]) -> "Draws":
        """Each round gives its draws from every mode, and their probabilities."""
        drawn, probabilities = zip(*rounds, strict=True)
        fetched = [Drawn.joined(of_mode) for of_mode in zip(*drawn, strict=True)]
        indices = np.stack([each.drawn_positions for each in fetched], axis=1)
        return cls(indices, np.concatenate(probabilities), fetched)


Sampler = Callable[[Design, int, np.random.Generator], Draws]
