"""What drawing from a core that is split over processes needs. Every process makes every call.

A draw picks a process by that process's total, and is finished there. A few rows can hold a fifth of the
mass, and their owners would answer as much of all draws. So every process has a copy of the heaviest rows.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from dtn.arrays import Array
from dtn.kernels import draws
from dtn.kernels.moves import move_rows
from dtn.networks.core import Core
from dtn.parallel.group import Group
from dtn.parallel.routing import Route
from dtn.sampling import Drawn

HEAVY_ROWS = 1024  # over all processes
FEW_PROCESSES = 6  # up to so many, no owner can have much more than its share of the draws


class Split:
    """A core's rows as `heavy` ones, which every process has, and this process's padded `light` ones.

    The heavy rows are zero in `light`. They are known after `share`.
    """

    def __init__(self, core: Core, group: Group) -> None:
        assert core.positions is not None
        self.group, self.positions, self.width = group, core.positions, core.matrix.shape[1]
        self.light = core.matrix if core.matrix.flags.c_contiguous else core.padded
        count = 0 if group.size <= FEW_PROCESSES else max(1, HEAVY_ROWS // group.size)
        self._offered = np.zeros(count, [("row", self.light.dtype, (self.width,)), ("position", np.int64)])
        self._offered["position"] = -1
        if count:
            masses, norms = np.empty(len(self.light)), core.gram(group, self.width).diagonal()
            draws.weighted_squares(self.light, -1 / np.maximum(norms, 1e-300), masses)
            chosen = np.argpartition(masses, count)[:count] if len(masses) > count else np.arange(len(masses))
            self._offered["row"][: len(chosen)] = core.matrix[chosen]
            self._offered["position"][: len(chosen)] = core.positions[chosen]
            self.light = self.light.copy()
            self.light[chosen] = 0

    def share(self, totals: Array) -> Array:
        """Gather the heavy rows and, in the same call, every process's `totals`, which it returns."""
        raw = np.concatenate([totals.view(np.uint8), self._offered.view(np.uint8)])
        everyone = self.group.concatenate(raw[None], np.ones(self.group.size, np.int64))
        offered = everyone[:, totals.nbytes :].ravel().view(self._offered.dtype)
        real = offered["position"] >= 0
        self.heavy, self.heavy_positions = offered["row"][real], offered["position"][real]
        return everyone[:, : totals.nbytes].copy().view(totals.dtype)

    def joined(self, is_heavy: Array, heavy_rows: Array, light: Drawn) -> Drawn:
        """The draws that are heavy take the `heavy_rows` in turn, and the others those of `light`."""
        if not len(self.heavy):
            return light
        rows = np.empty(len(is_heavy), np.uint64)
        rows[is_heavy] = heavy_rows
        rows[~is_heavy] = light.rows + np.uint64(len(self.heavy))
        matrix = np.concatenate([self.heavy, light.matrix])
        return Drawn(matrix, np.concatenate([self.heavy_positions, light.positions]), rows)


def answered(group: Group, routes: Sequence[Route], answers: Sequence[Drawn], width: int) -> list[Drawn]:
    """Send back the rows for the draws that came by each route. A row goes once to each process."""
    counts, packed = np.empty((len(routes), group.size), np.int64), []
    for route, answer, sent in zip(routes, answers, counts, strict=True):
        slots, distinct = np.empty((2, len(answer.rows)), np.uint32)
        draws.distinct_rows(
            answer.rows, route.arriving, np.full(len(answer.matrix), -1), slots, distinct, sent
        )
        rows = np.empty((sent.sum(), width), answer.matrix.dtype)
        move_rows(answer.matrix, distinct[: len(rows)], rows, None)
        packed.append((rows, answer.positions.take(distinct[: len(rows)]), slots))

    arriving, exchanges = group.transpose(counts.T).T, []
    for (rows, positions, slots), route, sent, coming in zip(packed, routes, counts, arriving, strict=True):
        exchanges += [(rows, sent, coming), (positions, sent, coming), (slots, route.arriving, route.sent)]
    arrived, results = iter(group.exchange_together(*exchanges)), []
    for route, coming in zip(routes, arriving, strict=True):
        rows, positions, slots = islice(arrived, 3)
        firsts = np.repeat((np.cumsum(coming) - coming).astype(np.uint64), route.sent)
        results.append(Drawn(rows, positions, route.unsorted(firsts + slots)))
    return results
