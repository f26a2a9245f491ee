"""A network with values in its cores: what a fit makes, a file stores and a query reads."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, arranged, contract, plan, primed
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.network import Network
from dtn.networks.objective import FittedObjective
from dtn.networks.running import RunningContraction
from dtn.networks.tabulating import tables_for
from dtn.parallel import memory, threads
from dtn.parallel.directory import Directory
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.tensors.axes import Axis, HasAxes

BATCH_ENTRIES = 1 << 19  # numbers in the largest array of one batch
WIDE_CORE = 256  # numbers in a row, above which a core's Gram matrix is worth avoiding


class Record(dict[str, Any]):
    """A dict, ready for JSON, whose entries are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@dataclass(eq=False)
class Factorization(HasAxes):
    """`kind` is a named model or "network". Every process makes every call.

    CP and PITF have one more core than modes: the last holds the weights.
    """

    kind: str
    network: Network
    cores: list[Core]
    axes: tuple[Axis, ...]
    group: Group
    run: Record | None = None  # a log for people; nothing is decided from it
    objective: FittedObjective = FittedObjective()
    # For each mode, who owns its rows, while a fit keeps them where the nonzeros are.
    directories: list[Directory] | None = None
    # Each core's preprocessing for similarity. `replace` drops it, so it cannot outlive the cores.
    summaries: list[Array] | None = field(default=None, init=False)
    # For each mode, the share of each slice that the fit explained. `replace` drops it too.
    explained: list[Core] | None = field(default=None, init=False)

    def gram(self, core: int) -> list[Operand]:
        """A core and its mirror image, summed over the core's data modes."""
        values, bonds = self.cores[core].values, self.network.bonds(core)
        if self.cores[core].positions is None:
            return [(values, bonds), (values, primed(bonds))]
        gram = self.cores[core].gram(self.group, self.network.width(core))
        return [(gram.reshape(self.network.bond_shape(bonds) * 2), bonds + primed(bonds))]

    @cached_property
    def running_grams(self) -> RunningContraction:
        """For the links that `gram` gives."""
        bonds = map(self.network.bonds, range(len(self.network.terms)))
        return RunningContraction([letters + primed(letters) for letters in bonds])

    def _train_norm(self) -> float:
        gram = np.ones((1, 1))  # of the cores so far, over the bond that follows them
        for core in self.cores:
            values = np.asarray(core.values, np.float64)
            gram = self.group.sum(contract([(gram, "aA"), (values, "iab"), (values, "iAB")], "bB"))
        return math.sqrt(max(0.0, gram.item()))

    def norm(self) -> float:
        if self.kind == "tt" and max(map(self.network.width, range(len(self.cores)))) > WIDE_CORE:
            return self._train_norm()
        doubled = [operand for core in range(len(self.cores)) for operand in self.gram(core)]
        return math.sqrt(max(0.0, float(contract(doubled, ""))))

    def rows(self, core: int, positions: Array) -> Array:
        """A core's slices at positions of its first mode; each process may pass different ones."""
        directory = self.directories[self.network.modes(core)[0]] if self.directories else None
        return self.cores[core].rows(positions, self.group, directory)

    def released(self) -> "Factorization":
        """The model with its rows owned by hash again. It replaces this one's cores, one by one."""
        for number in range(len(self.cores)) if self.directories else ():
            self.cores[number] = self.cores[number].moved(self.group, None)
        return replace(self, directories=None)

    def slices(self, core: int, coords: Array) -> Operand:
        """A core at each of (count, order) coordinates; each process may pass different ones."""
        modes, bonds = self.network.modes(core), self.network.bonds(core)
        if not modes:
            return self.cores[core].values, bonds
        rows = self.rows(core, coords[:, modes[0]])
        if len(modes) > 1:
            rows = rows[(np.arange(len(rows)), *coords[:, modes[1:]].T)]
        return rows, BATCH + bonds

    def predict(self, coords: Array) -> Array:
        """The values at (count, order) valid positions; each process may pass different ones."""
        network, tables = self.network, tables_for(self, len(coords))
        cores = [core for core in range(len(self.cores)) if not any(core in each.cores for each in tables)]
        terms = [BATCH * bool(network.modes(core)) + network.bonds(core) for core in cores]
        terms += [BATCH + table.bonds for table in tables]
        widths = [math.prod(self.cores[core].values.shape[1:]) for core in cores if network.modes(core)]
        widths += [table.rows[0].size for table in tables]
        widest = max(*widths, plan(terms, BATCH, {**network.ranks, BATCH: 1024}).largest // 1024)

        def values(part: Array) -> Array:
            operands = [self.slices(core, part) for core in cores]
            return contract(operands + [table.slices(part) for table in tables], BATCH)

        if self.group.size == 1:  # nothing is exchanged, so batches can be small and go to threads
            return np.concatenate(
                threads.each(values, np.array_split(coords, 1 + len(coords) * widest // (2 * BLOCK_ENTRIES)))
            )
        batches = self.group.max(1 + len(coords) * widest // BATCH_ENTRIES)
        return np.concatenate([values(part) for part in np.array_split(coords, batches)])

    def whole(self, core: int) -> Array:
        """A core as the expression writes it, zero slices included."""
        network, held = self.network, self.cores[core]
        values = np.array(held.values) if held.positions is None else None
        if values is None:
            shape = (self.shape[network.modes(core)[0]], *held.values.shape[1:])
            with self.group.agreed():
                memory.require(
                    self.group, 16 * math.prod(shape), f"core {core} as one array of shape {shape}"
                )
            held = held.gather(self.group)
            if len(held.values) == shape[0]:
                values = np.array(held.values)
            else:
                values = np.zeros(shape, held.values.dtype)
                values[held.positions] = held.values
        return np.ascontiguousarray(arranged((values, network.stored(core)), network.terms[core]))

    def to_dense(self) -> Array:
        with self.group.agreed():
            memory.require(self.group, 16 * math.prod(self.shape), f"a dense array of shape {self.shape}")
        operands = [(self.whole(core), term) for core, term in enumerate(self.network.terms)]
        return np.ascontiguousarray(contract(operands, self.network.output))

    def gather(self) -> "Factorization":
        """The same model, whole on every process, and no longer tied to the others."""
        if self.group.size == 1:
            return self
        needed = self.group.sum(sum(core.values.nbytes for core in self.cores if core.positions is not None))
        with self.group.agreed():
            memory.require(self.group, needed, "the whole model")
        axes = tuple(replace(axis, labels=axis.labels.gather()) for axis in self.axes)
        cores = [core.gather(self.group) for core in self.cores]
        whole = replace(self, cores=cores, axes=axes, group=local())
        whole.explained = self.explained and [shares.gather(self.group) for shares in self.explained]
        return whole
