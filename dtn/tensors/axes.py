"""The modes of a tensor or a model: a name, a size and labels for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtn.errors import InputError, unknown
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.labels import Labels, NumberedLabels

MAX_ORDER = 32  # of a tensor whose entries are stored
MAX_MODEL_ORDER = 400  # of a model, and of a function


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    labels: Labels
    ordered: bool = False  # the labels are times or numbers, so neighbouring positions are related
    binning: str | None = None  # how timestamps became labels, as in `time:1h`
    day_first: bool | None = None  # how those timestamps wrote 01/02/2024, if it is known


def plain_axes(shape: Sequence[int], first: int = 0, most: int = MAX_ORDER) -> tuple[Axis, ...]:
    """Modes named mode1, mode2, ..., whose labels count from `first`."""
    if not 2 <= len(shape) <= most:
        raise InputError(f"a tensor must have 2 to {most} modes, not {len(shape)}")
    if not all(isinstance(size, int | np.integer) and 0 < size <= 2**63 - 1 for size in shape):
        raise InputError(f"sizes must be whole numbers from 1 to 2^63 - 1, not {tuple(shape)}")
    sizes = [int(size) for size in shape]
    return tuple(Axis(f"mode{n}", size, NumberedLabels(size, first)) for n, size in enumerate(sizes, 1))


class LabelTable(dict[str, list[str]]):
    """Labels by mode name; a mode's number works too."""

    def __missing__(self, mode: object) -> list[str]:
        if isinstance(mode, int):
            return list(self.values())[mode]
        raise KeyError(mode)


class HasAxes:
    """What tensors and models have in common."""

    axes: tuple[Axis, ...]
    group: Group

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode.

        >>> x.shape
        (3, 3, 2)
        """
        return tuple(axis.size for axis in self.axes)

    @property
    def modes(self) -> tuple[str, ...]:
        """The name of each mode.

        >>> x.modes
        ('shop', 'item', 'month')
        """
        return tuple(axis.name for axis in self.axes)

    @property
    def labels(self) -> LabelTable:
        """Every label of every mode, by the mode's name. Every process makes this call.

        >>> x.labels["shop"]
        ['beach', 'north', 'south']
        """
        memory.require(self.group, 80 * sum(self.shape), "a list of every label")
        return LabelTable({axis.name: axis.labels.gather().texts(np.arange(axis.size)) for axis in self.axes})

    def mode_number(self, mode: str | int) -> int:
        """The 0-based number of a mode, given by name (in any letter case) or by number."""
        if isinstance(mode, int | np.integer) and 0 <= mode < len(self.axes):
            return int(mode)
        if mode in self.modes:
            return self.modes.index(mode)
        alike = [n for n, name in enumerate(self.modes) if name.casefold() == str(mode).casefold()]
        if len(alike) != 1:
            raise unknown("mode", mode, self.modes)
        return alike[0]
