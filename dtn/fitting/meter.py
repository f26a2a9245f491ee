"""Seconds, bytes and memory by phase."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dtn.kernels import jit
from dtn.parallel import memory
from dtn.parallel.group import Group

INNER = ("sample", "solve")  # the parts of "sweeps"


def least_mean_largest(amounts: Sequence[float]) -> list[float]:
    return [min(amounts), sum(amounts) / len(amounts), max(amounts)]


class Meter:
    """Phases may nest. Time spent in compiling or loading kernels counts only as "compile".

    `memory` is the process's peak so far, at the end of each phase.
    """

    def __init__(self, group: Group) -> None:
        self.group = group
        self.seconds: dict[str, float] = defaultdict(float)
        self.bytes: dict[str, int] = defaultdict(int)
        self.memory: dict[str, int] = {"read": memory.peak()}
        self.counts = {"work": 0, "entries": 0}
        self._compiled = jit.seconds

    def count(self, work: int, entries: int) -> None:
        """A sweep multiplied `work` entries on this process, which stores `entries`."""
        self.counts = {"work": self.counts["work"] + work, "entries": entries}

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began, received = time.perf_counter() - jit.seconds, self.group.received
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - jit.seconds - began
            self.seconds["compile"] += jit.seconds - self._compiled
            self._compiled = jit.seconds
            self.bytes[name] += self.group.received - received
            if name not in INNER:  # asking takes as long as a small solve
                self.memory[name] = memory.peak()

    def spread(self) -> dict[str, dict[str, list[float]]]:
        """Each phase's least, mean and largest amounts over processes. Every process makes this call."""
        mine: dict[str, Any] = {
            "seconds": dict(self.seconds),
            "bytes": dict(self.bytes),
            "memory": self.memory,
        }
        mine |= {what: {"sweeps": count} for what, count in self.counts.items()}
        everyone = self.group.allgather(mine)
        return {
            name: {
                what: least_mean_largest([one[what].get(name, 0) for one in everyone])
                for what in mine
                if name in mine[what] or what == "bytes"
            }
            for name in self.seconds
        }

    def slowest(self) -> dict[str, float]:
        """Each phase's seconds on its slowest process. Every process makes this call."""
        return {name: amounts["seconds"][2] for name, amounts in self.spread().items()}
