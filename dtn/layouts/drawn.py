"""Some entries, or some whole fibers, kept in memory in place of a tensor that cannot be read whole.

Every value then serves every core. Every process makes every call.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.layouts.source import Source
from dtn.networks.contraction import BATCH, Operand, product
from dtn.networks.core import owned_positions
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.networks.running import RunningContraction
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis, HasAxes


@dataclass(frozen=True, eq=False)
class Draws:
    """This process's share: (count, order) `coords`, and a value or a whole fiber at each.

    With a `grid`, every position of that mode is drawn with the same few positions of the others.
    """

    coords: Array
    values: Array
    grid: int | None = None
    running: dict[int, RunningContraction] = field(default_factory=dict)  # by a batch's first row


@dataclass(eq=False)
class DrawnTensor(HasAxes):
    """`along` is the mode of the fibers, or None for single entries. No fit uses `held_out`.

    `draw(n)` gives the draws that double the sample for the nth time; it may be called `doublings` times.
    """

    axes: tuple[Axis, ...]
    group: Group
    parts: list[Draws]
    held_out: Draws
    along: int | None = None
    draw: Callable[[int], Draws] | None = None
    doublings: int = 0
    doubled: int = 0
    read_seconds: float = 0.0
    read_options: dict[str, Any] = field(default_factory=dict)

    @property
    def nnz(self) -> int:
        return math.prod(self.shape)

    @property
    def scattered(self) -> list[Draws]:
        """The parts that are uniform samples."""
        return [part for part in self.parts if part.grid is None]

    def double_until(self, times: int) -> None:
        while self.draw is not None and self.doubled < times:
            self.doubled += 1
            self.parts.append(self.draw(self.doubled))


@dataclass(frozen=True)
class Entries:
    """Contracted, the `operands` give each entry's design row. `positions` are in the core's mode."""

    operands: list[Operand]
    values: Array
    positions: Array | None


class DrawnSource(Source):
    """No two modes may be merged."""

    readable = False

    def __init__(self, x: DrawnTensor) -> None:
        self.x, self.group, self.sizes = x, x.group, list(x.shape)
        self.groups, self.entries_stored = [[mode] for mode in range(len(x.shape))], x.nnz
        self.positions = [owned_positions(size, x.group) for size in self.sizes]
        sample = [*x.scattered, x.held_out]
        squares = self.group.sum(sum(float(np.vdot(part.values, part.values)) for part in sample))
        self.mean_square = squares / self.count(sample)

    def count(self, parts: Sequence[Draws]) -> int:
        return self.group.sum(sum(part.values.size for part in parts))

    @property
    def norm(self) -> float:
        """An estimate."""
        return math.sqrt(self.mean_square) * math.sqrt(self.x.nnz)

    def _whole(self, model: Factorization, number: int) -> Array:
        """A core with all its rows, on every process."""
        core, modes = model.cores[number], model.network.modes(number)
        if not modes:
            return core.values
        return core.derived(
            "whole", lambda: core.gather(self.group).local_rows(np.arange(self.sizes[modes[0]]))
        )

    def batches(self, model: Factorization, core: int, parts: Sequence[Draws]) -> list[Callable[[], Entries]]:
        """The entries from which a core is solved for, which must not be that of the fibers.

        A fiber counts only through its coordinates in an orthonormal basis of the core that it runs along.
        """
        cores, along = [self._whole(model, number) for number in range(len(model.cores))], self.x.along
        basis = None
        if along is not None:
            whole = cores[number := model.network.core_of(along)]
            basis, triangle = np.linalg.qr(whole.reshape(len(whole), -1))
            cores[number] = triangle.reshape(-1, *whole.shape[1:])
        most = max(1, Design.of(model, core).batch // 2 // (1 if basis is None else basis.shape[1]))
        if self._runs(model):  # every core must cut the draws alike, to find what the others have left
            most = 1 << 13
        return [
            partial(self._batch, model, core, cores, basis, part, span)
            for part in parts
            for span in threads.spans(len(part.values), most)
            if span.stop > span.start
        ]

    def _runs(self, model: Factorization) -> bool:
        return self.x.along is None and model.network.is_row and len(model.cores) == len(self.sizes)

    def _batch(
        self,
        model: Factorization,
        core: int,
        cores: list[Array],
        basis: Array | None,
        part: Draws,
        span: slice,
    ) -> Entries:
        network, coords, values = model.network, part.coords[span], part.values[span]
        if basis is not None:
            coords, values = np.repeat(coords, basis.shape[1], axis=0), (values @ basis).ravel()
            coords[:, self.x.along] = np.arange(len(coords)) % basis.shape[1]

        def link(number: int) -> list[Operand]:
            if not (modes := network.modes(number)):
                return [(cores[number], network.bonds(number))]
            return [(cores[number].take(coords[:, modes[0]], axis=0), BATCH + network.bonds(number))]

        if self._runs(model):
            if span.start not in part.running:
                part.running[span.start] = RunningContraction([BATCH + term for term in network.terms])
            operands = part.running[span.start].outside(model.cores, range(core, core + 1), link)
        else:
            operands = [operand for number in range(len(cores)) if number != core for operand in link(number)]
        modes = network.modes(core)
        return Entries(operands, values, coords[:, modes[0]] if modes else None)

    def fiber_rows(self, model: Factorization, part: Draws) -> Array:
        """The design rows of the core that the fibers run along."""
        assert self.x.along is not None
        design = Design.of(model, model.network.core_of(self.x.along))
        return design.rows(part.coords[:, design.modes])

    def relative_error(self, model: Factorization, parts: Sequence[Draws]) -> float:
        missed = 0.0
        for part in parts:
            if self.x.along is None:
                missed += float(np.square(model.predict(part.coords) - part.values).sum())
                continue
            rows, whole = (
                self.fiber_rows(model, part),
                self._whole(model, model.network.core_of(self.x.along)),
            )
            for span in threads.spans(len(rows), (1 << 20) // len(whole)):
                fitted = product(rows[span], whole.reshape(len(whole), -1).T)
                missed += float(np.square(fitted - part.values[span]).sum())
        return math.sqrt(self.group.sum(missed) / self.count(parts) / (self.mean_square or 1.0))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("this start or method needs entries of the tensor that were not read")

    project = project_fibers = entries = probe = _refuse
