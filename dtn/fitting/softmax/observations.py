"""A tensor's fibers as a softmax fit goes through them. Every process makes every call."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array, union
from dtn.layouts import SparseSource
from dtn.layouts.fibers import Fibers
from dtn.layouts.known import HELD_SHARE
from dtn.networks.core import Core
from dtn.parallel.group import Group
from dtn.sampling.labels import LabelSampler

DRAWS_PER_ENTRY, FEWEST_DRAWS = 16, 96  # labels drawn for a fiber
FINE_DRAWS = 1024  # for the ranks of held-out entries, and for new rows
FEW_LOGITS = 1 << 20  # so many in a sweep are not worth sampling
MOST_STEPS = 32  # in a sweep
FEWEST_FIBERS = 256  # of one process in a sampled step
FEWEST_HELD, MOST_HELD = 50, 1 << 13


class Share(NamedTuple):
    """The fibers of one step, and the sampler of the labels that they are compared with."""

    fibers: Fibers
    sampler: LabelSampler


@dataclass(frozen=True)
class Counts:
    """Shares of fibers, with the sum of their values, and the loss of a model that matched them exactly."""

    shares: list[Share]
    events: float
    least_loss: float

    @classmethod
    def of(cls, shares: list[Share], group: Group) -> "Counts":
        def weighted_logs(values: Array) -> float:
            values = values[values > 0].astype(float)
            return float(values @ np.log(values))

        sums = np.zeros(2)
        for fibers, _ in shares:
            totals = fibers.by_fiber(fibers.values)
            sums += totals.sum(), weighted_logs(totals) - weighted_logs(fibers.values)
        return cls(shares, *group.sum(sums).tolist())


class Observations:
    """The labels to choose from are those that have entries.

    `draws` is how many of them stand in for all in a fiber's sum, or None if that is exact.
    """

    def __init__(self, source: SparseSource, fibers: Fibers, asked_draws: float | None) -> None:
        self.source, self.group, self.target = source, source.group, fibers.target
        self.fiber_count, self.label_count = self.group.sum(len(fibers)), self.group.sum(len(self._labels))
        draws = asked_draws or self._usual_draws()
        self.draws = int(draws) if draws < self.label_count else None
        if self._needs_every_label:
            fibers = fibers.with_labels(np.sort(self.group.concatenate(self._labels)), self._labels)
        self.fibers = fibers

    @property
    def _labels(self) -> Array:
        """Those that this process owns."""
        return self.source.positions[self.target]

    @property
    def _needs_every_label(self) -> bool:
        """On every process. Otherwise each draws from the labels that its own entries have."""
        return self.draws is None

    def _usual_draws(self) -> float:
        usual = max(FEWEST_DRAWS, DRAWS_PER_ENTRY * self.source.entries_stored // self.fiber_count)
        return math.inf if self.label_count <= max(2 * usual, FEW_LOGITS / self.fiber_count) else usual

    @cached_property
    def steps(self) -> int:
        """In a sweep: as many as leave each row a few fibers or entries in each."""
        sizes = self.source.sizes
        by_fibers = self.fiber_count // (2 * (sum(sizes) - sizes[self.target]))
        by_entries = self.source.entries_stored // (4 * self.label_count)
        # Labels are drawn from those of a process's own share, so that must not be small.
        by_processes = self.fiber_count // (FEWEST_FIBERS * self.group.size) if self.draws else MOST_STEPS
        return max(1, min(MOST_STEPS, by_fibers, by_entries, by_processes))

    @property
    def _is_full(self) -> bool:
        """Whether most labels have an entry in each fiber, which leaves few to rank a held-out one among."""
        return 2 * self.source.entries_stored > self.fiber_count * self.label_count

    @property
    def can_hold_out(self) -> bool:
        return HELD_SHARE * self.source.entries_stored >= FEWEST_HELD and not self._is_full

    @property
    def likely_ridge(self) -> float:
        """The noise that a ridge has to outweigh grows with the rows, and falls with the evidence.

        In sparse fibers that is mostly which labels occur at all; in full ones it is their counts.
        """
        evidence = max(self.source.entries_stored, self.source.x.sum() if self._is_full else 0)
        return min(0.2, 0.4 * math.sqrt(sum(self.source.sizes) / evidence))

    @cached_property
    def all(self) -> Counts:
        shares = [self.fibers.share(number, self.steps) for number in range(self.steps)]
        if self.group.size > 1 and self.steps > 1:  # a step then exchanges only its own rows
            modes = [mode for mode in self.fibers.ids if mode != self.target or not self._needs_every_label]
            shares = [fibers.narrowed(modes) for fibers in shares]
            if self.target in modes:
                parts = self.group.size * self.steps
                return Counts.of([Share(f, self._sampler(f, self.draws, parts)) for f in shares], self.group)
        sampler = self._sampler(self.fibers, self.draws, self.group.size)
        return Counts.of([Share(fibers, sampler) for fibers in shares], self.group)

    def _only(self, fibers: Fibers, held: bool) -> Fibers:
        """The fibers with zeros in place of the values that are held out, or of all the others."""
        share = min(HELD_SHARE, MOST_HELD / self.source.entries_stored)
        is_held = fibers.entry_names() < np.uint64(share * 2.0**64)
        return replace(fibers, values=fibers.values * (is_held == held))

    @cached_property
    def kept(self) -> Counts:
        """What is fitted while the search lasts."""
        shares = [Share(self._only(fibers, held=False), sampler) for fibers, sampler in self.all.shares]
        return Counts.of(shares, self.group)

    @cached_property
    def held_out(self) -> Counts:
        sampler = self._sampler(self.fibers, self.draws and max(self.draws, FINE_DRAWS), self.group.size)
        return Counts.of([Share(self._only(self.fibers, held=True).without_empty(), sampler)], self.group)

    @cached_property
    def totals(self) -> list[Core]:
        """For each mode, a column with the sum of the values at each owned position."""
        return [self.fibers.totals(mode, self.fibers.values) for mode in range(len(self.source.sizes))]

    @cached_property
    def _label_entries(self) -> Core:
        return self.fibers.totals(self.target, np.ones(len(self.fibers.values)))

    @property
    def _label_sizes(self) -> Core:
        """The larger a label's size, the more often it is drawn."""
        return self.totals[self.target]

    def _sampler(self, fibers: Fibers, draws: int | None, parts: int) -> LabelSampler:
        """For the labels at hand in these fibers, which are one of so many random parts of them all."""
        halo = fibers.halos[self.target]
        sizes, at_hand = halo.fetch(self._label_sizes)[:, 0], np.ones(len(halo.touched))
        if not self._needs_every_label:
            at_hand -= (1 - 1 / parts) ** halo.fetch(self._label_entries)[:, 0]
        return LabelSampler(sizes.clip(1e-6), at_hand, draws or len(sizes), fibers.values.dtype.name)

    def fit(self, loss: float, counts: Counts) -> float:
        """How far a loss has come on the way from equal scores to the least possible."""
        way = counts.events * math.log(self.label_count) - counts.least_loss
        return 1 - max(0.0, loss - counts.least_loss) / max(way, 1e-3 * counts.events)


class NewObservations(Observations):
    """A few new slices. The labels to choose from are those of a fitted model, whose target has this core."""

    def __init__(self, source: SparseSource, fibers: Fibers, core: Core) -> None:
        assert core.positions is not None
        self.core = core.at(union(core.positions, source.positions[fibers.target]))
        super().__init__(source, fibers, None)

    @property
    def _labels(self) -> Array:
        assert self.core.positions is not None
        return self.core.positions

    @property
    def _needs_every_label(self) -> bool:
        return True

    def _usual_draws(self) -> float:
        return max(FINE_DRAWS, FEW_LOGITS / self.fiber_count, super()._usual_draws())

    @property
    def _label_sizes(self) -> Core:
        """The fit's counts are gone, but common labels have long rows."""
        squares = np.square(self.core.matrix, dtype=float).sum(axis=1, keepdims=True)
        mean = self.group.sum(squares.sum()) / self.label_count
        return Core(0.1 + squares / (mean or 1), self.core.positions)
