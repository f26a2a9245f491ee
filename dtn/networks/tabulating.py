"""Contracting the cores of short modes once, at all their positions, where many values are wanted."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, contract
from dtn.networks.network import LONG

if TYPE_CHECKING:
    from dtn.networks.factorization import Factorization

MOST_ENTRIES = 1 << 22
FEWEST_VALUES = 1 << 10  # that repay the search for a table


class Table(NamedTuple):
    """Some `cores`, contracted. `rows` has an axis for all the positions of `modes`, and then `bonds`."""

    cores: list[int]
    modes: dict[int, int]  # with their sizes
    rows: Array
    bonds: str

    def slices(self, coords: Array) -> Operand:
        places = np.zeros(len(coords), np.int64)
        for mode, size in self.modes.items():
            places = places * size + coords[:, mode]
        return self.rows.take(places, axis=0), BATCH + self.bonds


def _joined(model: "Factorization", table: Table, core: int, most_rows: int) -> Table | None:
    """The table with one more core, unless that makes it too large, or wider than both."""
    network, cores = model.network, [*table.cores, core]
    modes = {mode: model.axes[mode].size for mode in network.modes(core)}
    letters = dict.fromkeys(table.bonds + network.bonds(core))
    bonds = "".join(bond for bond in letters if not set(network.holders[bond]).issubset(cores))
    length = len(table.rows) * math.prod(modes.values())
    width = math.prod(network.bond_shape(bonds))
    is_too_large = length > most_rows or length * width > MOST_ENTRIES
    if len(modes) > 1 or is_too_large or width > max(table.rows[0].size, network.width(core)):
        return None
    held = model.cores[core]
    values = held.local_rows(np.arange(length // len(table.rows))) if modes else np.asarray(held.values)
    operands = [(table.rows, BATCH + table.bonds), (values, network.stored(core))]
    rows = contract(operands, BATCH + network.stored(core)[: len(modes)] + bonds)
    rows = np.ascontiguousarray(rows).reshape(length, *network.bond_shape(bonds))
    return Table(cores, table.modes | modes, rows, bonds)


def tables_for(model: "Factorization", count: int) -> list[Table]:
    """One table for so many values, or none. A long network gets none, as it is contracted in its order."""
    network, shape = model.network, model.shape
    if count < FEWEST_VALUES or model.group.size > 1 or len(model.cores) >= LONG:
        return []
    left = sorted(range(len(model.cores)), key=lambda core: math.prod(shape[m] for m in network.modes(core)))
    table = Table([], {}, np.ones(1, np.float32), "")  # float32 leaves the cores' type as it is
    while wider := next(filter(None, (_joined(model, table, core, count // 2) for core in left)), None):
        table = wider
        left.remove(table.cores[-1])
    return [table] if len(table.cores) > 1 else []
