"""Drawing a core's rows in proportion to their squares in one column. Every process makes every call."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dtn.arrays import Array
from dtn.kernels import draws
from dtn.networks.core import Core
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import Route
from dtn.sampling import Drawn
from dtn.sampling.sharing import Split, answered

SEARCHES = 2048  # that go down the running sums together


class RunningSums:
    """Of the squares in the first columns of a matrix on this process."""

    def __init__(self, matrix: Array, width: int) -> None:
        self.matrix, self.totals = matrix, np.zeros(width)
        self.sums = np.empty((width, max(1, -(-len(matrix) // draws.BLOCK))))
        draws.running_squares(matrix, self.totals, self.sums)

    def draw(self, columns: Array, rng: np.random.Generator) -> Array:
        """A row for each of the uint64 `columns`."""
        targets = rng.random(len(columns)) * self.totals.take(columns.view(np.int64))
        rows = np.empty(len(columns), np.uint64)

        def search(span: slice) -> None:
            for part in threads.spans(span.stop - span.start, SEARCHES):
                draws.draw_by_column(
                    self.matrix, self.sums, columns[span][part], targets[span][part], rows[span][part]
                )

        threads.each(search, threads.shares(len(columns), SEARCHES))
        return rows


class ColumnSums:
    """`top` has the heavy rows, and then a row that stands for the light ones of each of `processes`."""

    def __init__(self, core: Core, group: Group) -> None:
        self.rows = rows = Split(core, group)
        self.light = RunningSums(rows.light, rows.width)
        totals = rows.share(self.light.totals)
        self.processes = np.flatnonzero(totals.any(axis=1))
        self.top = RunningSums(np.concatenate([rows.heavy, np.sqrt(totals[self.processes])]), rows.width)

    def answer(self, columns: Array, rng: np.random.Generator) -> Drawn:
        return Drawn(self.rows.light, self.rows.positions, self.light.draw(columns, rng))


def draw_by_columns(
    cores: Sequence[Core], group: Group, columns: Array, rng: np.random.Generator
) -> list[Drawn]:
    """From each core, which are equally wide, one row for each of the ascending uint64 `columns`."""
    tables = [core.derived("column sums", partial(ColumnSums, core, group)) for core in cores]
    if group.size == 1:
        return [table.answer(columns, rng) for table in tables]
    width, tops, owners = tables[0].rows.width, [], []
    # An owner is told only how many rows to draw in each column.
    counts = np.empty((group.size, len(tables), width), np.int32)
    for number, table in enumerate(tables):
        tops.append(table.top.draw(columns, rng).view(np.int64))
        light = np.flatnonzero(tops[-1] >= len(table.rows.heavy))
        owners.append(table.processes.take(tops[-1].take(light) - len(table.rows.heavy)))
        cells = owners[-1] * width + columns.view(np.int64).take(light)
        counts[:, number] = np.bincount(cells, minlength=group.size * width).reshape(-1, width)
    asked = group.transpose(counts).swapaxes(0, 1)
    routes = [Route(group, to, each.sum(axis=1)) for to, each in zip(owners, asked, strict=True)]
    every = np.tile(np.arange(width, dtype=np.uint64), group.size)
    answers = [
        table.answer(np.repeat(every, each.ravel()), rng) for table, each in zip(tables, asked, strict=True)
    ]
    results = []
    for table, top, light_rows in zip(tables, tops, answered(group, routes, answers, width), strict=True):
        is_heavy = top < len(table.rows.heavy)
        results.append(table.rows.joined(is_heavy, top[is_heavy], light_rows))
    return results
