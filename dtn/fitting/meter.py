"""Seconds, communication and memory by phase."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from dtn.kernels import jit
from dtn.parallel import memory
from dtn.parallel.group import Group

INNER = ("sample", "solve")  # the parts of "sweeps"
ALWAYS = ("seconds", "bytes", "calls", "waiting")  # what is recorded for every phase


class Meter:
    """Phases may nest. Time spent in compiling or loading kernels counts only as "compile".

    `calls` are the blocking calls of MPI, and `waiting` the seconds in them. `memory` is the process's
    peak so far, at the end of each phase.
    """

    def __init__(self, group: Group) -> None:
        self.group = group
        self.seconds: dict[str, float] = defaultdict(float)
        self.bytes: dict[str, int] = defaultdict(int)
        self.calls: dict[str, int] = defaultdict(int)
        self.waiting: dict[str, float] = defaultdict(float)
        self.memory: dict[str, int] = {"read": memory.peak()}
        self.counts = {"work": 0, "entries": 0}
        self._compiled = jit.seconds

    def count(self, work: int, entries: int) -> None:
        """A sweep multiplied `work` entries on this process, which stores `entries`."""
        self.counts = {"work": self.counts["work"] + work, "entries": entries}

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        group, began = self.group, time.perf_counter() - jit.seconds
        received, calls, waiting = group.received, group.calls, group.waiting
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - jit.seconds - began
            self.seconds["compile"] += jit.seconds - self._compiled
            self._compiled = jit.seconds
            self.bytes[name] += group.received - received
            self.calls[name] += group.calls - calls
            self.waiting[name] += group.waiting - waiting
            if name not in INNER:  # asking takes as long as a small solve
                self.memory[name] = memory.peak()

    def spread(self) -> dict[str, dict[str, list[float]]]:
        """Each phase's least, mean and largest amounts over processes. Every process makes this call."""
        group = self.group
        mine: dict[str, Mapping[str, float]] = {what: getattr(self, what) for what in (*ALWAYS, "memory")}
        mine |= {what: {"sweeps": count} for what, count in self.counts.items()}
        keys = group.broadcast(
            [(name, what) for name in self.seconds for what in mine if what in ALWAYS or name in mine[what]]
        )
        amounts = np.array([mine[what].get(name, 0) for name, what in keys], float)
        figures = zip(group.min(amounts), group.sum(amounts) / group.size, group.max(amounts), strict=True)
        phases: dict[str, dict[str, list[float]]] = defaultdict(dict)
        for (name, what), (least, mean, largest) in zip(keys, figures, strict=True):
            kind = float if what in ("seconds", "waiting") else int
            phases[name][what] = [kind(least), float(mean), kind(largest)]
        return dict(phases)

    def slowest(self) -> dict[str, float]:
        """Each phase's seconds on its slowest process. Every process makes this call."""
        return {name: amounts["seconds"][2] for name, amounts in self.spread().items()}
