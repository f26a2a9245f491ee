"""What a fit asks of a tensor, whichever kind it is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.layouts.shared_sample import SharedSample
from dtn.networks.contraction import only
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.parallel.group import Group


def cut_bonds(network: Network, removed: Sequence[int]) -> str:
    """The bonds that join the removed cores to the rest."""
    rest = "".join(network.bonds(core) for core in range(len(network.terms)) if core not in removed)
    return only(dict.fromkeys("".join(map(network.bonds, removed))), rest)


def kept_cores(network: Network, removed: Sequence[int], with_mode: bool) -> list[int]:
    cores = range(len(network.terms))
    return [c for c in cores if c not in removed and bool(network.modes(c)) == with_mode]


def fit_from(norm: float, inner: float, model_norm: float) -> float:
    """1 - ‖x - model‖ / ‖x‖, from ‖x‖, ⟨x, model⟩ and ‖model‖."""
    if not norm:
        return 1.0 if not model_norm else -math.inf
    return 1 - math.sqrt(max(1 - 2 * inner / norm**2 + (model_norm / norm) ** 2, 0))


@dataclass(frozen=True)
class Probe:
    """A fixed sample of this process's entries, from which a fit is estimated."""

    coords: Array
    values: Array


class Source(ABC):
    """A tensor whose modes are merged as `groups` says. Every process makes every call.

    `positions[mode]` lists the occupied slices whose rows this process owns, and `sizes` counts all of them.
    """

    group: Group
    groups: list[list[int]]
    positions: list[Array]
    sizes: list[int]
    entries_stored: int
    readable: bool  # whether every entry can be read, so that exact sweeps and an exact fit are possible
    rows_shared = 0.0  # that the mean process touches and another owns, where the layout counts them
    work = 0  # entries that this process has multiplied

    @property
    @abstractmethod
    def norm(self) -> float: ...

    @property
    def entries_held(self) -> int:
        """In this process's sorted copies, if it has any."""
        return 0

    @property
    def cheapest_mode(self) -> int:
        """For a pass that any mode could serve."""
        return int(np.argmin(self.sizes))

    def own_touched_rows(self) -> None:  # noqa: B027
        """Give each row to a process that touches it, if that spares traffic. It must be the first call.

        It changes `positions`, and a model must then be `adopted`.
        """

    def arrange(self, only_exact_cp: bool = False) -> None:  # noqa: B027
        """Get ready for sweeps. Those of CP by exact least squares need less."""

    def adopted(self, model: Factorization) -> Factorization:
        """The model with each row on the process that owns it here. `Factorization.released` undoes it."""
        return model

    @abstractmethod
    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        """The tensor contracted with every other core, except those in `without`.

        The result is padded, with a column for each index of `cut_bonds`, and a row for each owned
        position of the core's mode. A core with no mode gets one row, the same on every process.
        """

    @abstractmethod
    def project_fibers(self, mode: int, sample: SharedSample) -> tuple[Array, Array]:
        """The sum of each sampled fiber ⊗ its row, as (owned positions, padded rows).

        Positions that no fiber touches may be left out.
        """

    @abstractmethod
    def entries(self, indices: Array) -> Array:
        """The values at (count, modes) positions, which every process passes alike."""

    @abstractmethod
    def probe(self, seed: int) -> Probe: ...

    def estimate_fit(self, model: Factorization, probe: Probe) -> float:
        """For a probe of uniformly drawn entries."""
        errors = probe.values - model.predict(probe.coords)
        missed, total = self.group.sum(np.array([errors @ errors, probe.values @ probe.values]))
        return 1 - math.sqrt(missed / total) if total else float(not missed)

    def fit(self, model: Factorization) -> float:
        """The exact fit, at the cost of one pass."""
        core = model.network.core_of(self.cheapest_mode)
        rows = self.conformed(model, core).matrix
        inner = float(np.einsum("ir,ir->", self.project(model, core)[:, : rows.shape[1]], rows, dtype=float))
        return fit_from(self.norm, self.group.sum(inner), model.norm())

    def conformed(self, model: Factorization, core: int) -> Core:
        """A core with exactly the rows that `project` gives."""
        modes = model.network.modes(core)
        return model.cores[core].at(self.positions[modes[0]]) if modes else model.cores[core]
