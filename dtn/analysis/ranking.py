"""The best few of many candidates, with ties broken by position on any number of processes."""

from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group

_TIE_BITS = 36


def _grades(scores: Array) -> Array:
    """The scores' leading bits, so that rounding, which varies with the processes, breaks no tie."""
    fractions, exponents = np.frexp(scores)
    return np.ldexp(np.rint(np.ldexp(fractions, _TIE_BITS)), exponents - _TIE_BITS)


def contenders(scores: Array, count: int) -> Array:
    """The places of the `count` highest scores. Of tied ones, the first are taken."""
    if len(scores) <= count:
        return np.arange(len(scores))
    scores = _grades(scores)
    least = np.partition(scores, -count)[-count]
    above = np.flatnonzero(scores > least)
    return np.concatenate([above, np.flatnonzero(scores == least)[: count - len(above)]])


class Ranking(NamedTuple):
    """Candidates, best first: (count,) scores, (count, modes) positions and (count, any) details."""

    scores: Array
    keys: Array
    details: Array

    @classmethod
    def empty(cls, modes: int, details: int = 0) -> "Ranking":
        return cls(np.zeros(0), np.zeros((0, modes), np.int64), np.zeros((0, details)))

    def best(self, count: int) -> "Ranking":
        order = np.lexsort((*self.keys.T[::-1], -_grades(self.scores)))[:count]
        return Ranking(*(field[order] for field in self))

    def joined(self, other: "Ranking", count: int) -> "Ranking":
        return Ranking(*(np.concatenate(pair) for pair in zip(self, other, strict=True))).best(count)

    def over(self, group: Group, count: int) -> "Ranking":
        """The best of every process's candidates. Every process makes this call."""
        return Ranking(*(group.concatenate(field) for field in self)).best(count)


def best_rows(scores: Array, positions: Array, details: Array, count: int, group: Group) -> Ranking:
    """The best of every process's ascending positions in one mode. Every process makes this call."""
    kept = contenders(scores, count)
    return Ranking(scores[kept], positions[kept, None], details[kept]).over(group, count)
