"""The cores that hold a fixed mode, as tables with one row for each choice of their fixed modes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import scattered_owners
from dtn.similarity.reduction import basis_letter
from dtn.similarity.summaries import column_norms, summarise, summary_of


@dataclass(frozen=True)
class Choices:
    """Rows of a fixed core, and the positions that each has in some columns of a key."""

    rows: Array
    positions: Array
    columns: list[int]


@dataclass(frozen=True)
class FixedCore:
    """The axes of `core.values` are the modes in `columns` of a key, then `letters`.

    Every process makes every call, unless it says otherwise.
    """

    core: Core
    columns: list[int]
    letters: str
    column_norms: Array
    group: Group

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.core.values.shape[len(self.columns) :]

    def rows(self, keys: Array) -> Array:
        first, *others = (keys[:, column] for column in self.columns)
        rows = self.core.rows(first, self.group)
        return np.asarray(rows[(np.arange(len(rows)), *others)] if others else rows, np.float64)

    def shares(self, rows: Array) -> Array:
        """Each row's size next to the whole core's, from 0 to 1. Not collective."""
        used = self.column_norms > 0
        relative = rows.reshape(len(rows), -1, len(used))[:, :, used] / self.column_norms[used]
        return np.sqrt(np.square(relative).sum(axis=(1, 2)) / max(1, used.sum()))

    def count(self, held: Mapping[int, int]) -> int:
        """The most choices there are when the columns in `held` have one position each."""
        sizes = (self.group.sum(len(self.core.values)), *self.core.values.shape[1:])
        return math.prod(
            size for column, size in zip(self.columns, sizes, strict=False) if column not in held
        )

    def choices(self, held: Mapping[int, int], whole: bool) -> Choices:
        """The stored rows at the positions in `held`: all of them, or this process's."""
        core = self.core
        if self.columns[0] in held:
            position = np.array([held[self.columns[0]]])
            core = Core(core.rows(position, self.group), position)
            core = core if whole else _own_rows(core, self.group)
        elif whole:
            core = _gathered(core, self.group)
        assert core.positions is not None
        if len(self.columns) == 1:
            return Choices(core.values, core.positions[:, None], self.columns)
        sizes = core.values.shape[: len(self.columns)]
        places = [[held[c]] if k and c in held else range(sizes[k]) for k, c in enumerate(self.columns)]
        first, *others = (axis.ravel() for axis in np.meshgrid(*map(np.array, places), indexing="ij"))
        first = first.astype(np.int64)
        positions = np.stack([core.positions[first], *others], axis=1)
        return Choices(core.values[(first, *others)], positions, self.columns)


def _own_rows(core: Core, group: Group) -> Core:
    """This process's part of a core that every process has whole."""
    assert core.positions is not None
    mine = scattered_owners(core.positions, group.size) == group.process
    return Core(core.values[mine], core.positions[mine])


def _gathered(core: Core, group: Group) -> Core:
    if group.size > 1:
        needed = 2 * group.sum(core.values.nbytes)
        with group.agreed():
            memory.require(group, needed, "a whole core on each process", "fix other modes")
    return core.gather(group)


def _without_free_modes(model: Factorization, number: int, free: list[int]) -> Core:
    """A core whose axes `free` are summarised into one, which comes after its other data modes."""
    core, modes, group = model.cores[number], model.network.modes(number), model.group
    if 0 not in free:
        core, group = _gathered(core, group), local()
    values = np.moveaxis(core.values, free, range(len(free)))
    rest = values.shape[len(free) :]
    rows = values.reshape(math.prod(values.shape[: len(free)]), math.prod(rest))
    summary = summary_of(rows, math.prod(model.shape[modes[axis]] for axis in free), group)
    values = np.moveaxis(summary.reshape(len(summary), *rest), 0, len(modes) - len(free))
    positions = np.arange(len(values)) if 0 in free else core.positions
    return _own_rows(Core(np.ascontiguousarray(values), positions), model.group)


def fixed_core(model: Factorization, number: int, fixed: tuple[int, ...]) -> FixedCore:
    """Core `number`, which holds some of the `fixed` modes. Every process makes this call."""
    core, modes, letters = model.cores[number], model.network.modes(number), model.network.bonds(number)
    if free := [axis for axis, mode in enumerate(modes) if mode not in fixed]:
        core, letters = _without_free_modes(model, number, free), basis_letter(number) + letters
    columns = [fixed.index(mode) for mode in modes if mode in fixed]
    return FixedCore(core, columns, letters, column_norms(summarise(model)[number]), model.group)


def occupied(model: Factorization, modes: Sequence[int]) -> list[Array]:
    """For each mode, the ascending positions that the model has rows for. Every process makes this call."""
    found = []
    for mode in modes:
        core = model.network.core_of(mode)
        positions = model.cores[core].positions
        if positions is not None and model.network.modes(core)[0] == mode:
            found.append(np.sort(model.group.concatenate(positions)))
        else:
            found.append(np.arange(model.shape[mode]))
    return found
