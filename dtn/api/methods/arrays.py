"""A model's own arrays, which may be spread over processes."""

from typing import Any, Self

import numpy as np

from dtn.api.base import Mode, ModelBase
from dtn.arrays import Array, position_array, real_array
from dtn.errors import InputError
from dtn.networks.core import Core


class Arrays(ModelBase):
    @property
    def cores(self) -> list[Array]:
        """Copies of the whole cores, in the expression's order. Every process makes this call.

        >>> tucker = dtn.Tucker(np.ones((2, 3)), [np.ones((4, 2)), np.ones((5, 3))])
        >>> [core.shape for core in tucker.cores]
        [(2, 3), (4, 2), (5, 3)]
        """
        return [self.factorization.whole(core) for core in range(len(self.factorization.cores))]

    def local_rows(self, mode: Mode) -> tuple[Array, Array]:
        """Copies of (positions, rows): the part of a mode's core that this process holds. Nothing is sent.

        The positions ascend, and `rows[k]` is the core's slice at `positions[k]`. A position that no
        process holds has a row of zeros.

        >>> positions, rows = model.local_rows("item")
        >>> positions, rows.shape
        (array([0, 1, 2]), (3, 2))
        """
        core = self._core_of(mode)
        return np.array(core.positions), np.array(core.values)

    def rows(self, mode: Mode, positions: Any) -> Array:
        """The rows of a mode's core at any positions. Every process makes this call, each for its own.

        >>> np.array_equal(model.rows("item", [2, 0]), model.factors[1][[2, 0]])
        True
        """
        held = self.factorization
        with held.group.agreed():
            core, wanted = self._core_of(mode), real_array(positions, "positions")
            if wanted.ndim != 1 or wanted.dtype == bool:
                raise InputError(
                    f"positions must be a list of whole numbers, not {wanted.dtype} {wanted.shape}"
                )
            size = held.shape[held.mode_number(mode)]
            wanted = position_array(wanted[:, None], (size,), "positions")[:, 0]
        return core.rows(wanted, held.group)

    def _core_of(self, mode: Mode) -> Core:
        held = self.factorization
        number = held.mode_number(mode)
        core = held.network.core_of(number)
        if (first := held.network.modes(core)[0]) != number:
            raise InputError(
                f"the mode {held.modes[number]!r} shares a core with {held.modes[first]!r}, "
                "along which its rows are counted"
            )
        return held.cores[core]

    def gather(self) -> Self:
        """The same model, whole and local on every process. Every process makes this call.

        >>> local = model.gather()  # one process can now use it without the others
        >>> local.shape
        (3, 3, 2)
        """
        return self._around(self.factorization.gather())
