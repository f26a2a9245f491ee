"""Seconds and bytes by phase."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from dtn.parallel.group import Group


class Meter:
    """Phases may nest: "sweeps" contains "sample" and "solve"."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.seconds: dict[str, float] = defaultdict(float)
        self.bytes: dict[str, int] = defaultdict(int)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began, received = time.perf_counter(), self.group.received
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - began
            self.bytes[name] += self.group.received - received

    def spread(self) -> dict[str, dict[str, list[float]]]:
        """Each phase's least, mean and largest seconds and bytes. Every process makes this call."""
        everyone = self.group.allgather({"seconds": dict(self.seconds), "bytes": dict(self.bytes)})

        def spread(name: str, what: str) -> list[float]:
            amounts = [mine[what].get(name, 0) for mine in everyone]
            return [min(amounts), sum(amounts) / len(amounts), max(amounts)]

        return {name: {what: spread(name, what) for what in ("seconds", "bytes")} for name in self.seconds}

    def slowest(self) -> dict[str, float]:
        """Each phase's seconds on its slowest process. Every process makes this call."""
        everyone = self.group.allgather(dict(self.seconds))
        return {name: max(seconds.get(name, 0.0) for seconds in everyone) for name in self.seconds}
