"""ALTO's `cpd64` command as a contestant.

It is fastest when built for the order and rank at hand: MODES_SPECIALIZED and RANKS_SPECIALIZED in config.mk.
"""

import re
import statistics
from pathlib import Path

from harness import Bench, Result


def cpd(bench: Bench, path: Path, rank: int, cores: int, sweeps: int) -> Result:
    """The median seconds of a sweep, the last fit, wall time and peak memory."""

    def run() -> Result:
        words = [bench.args.alto.resolve(), "--model", "als", "--input", path, "--rank", rank]
        words += ["--max-iter", sweeps, "--seed", 1, "--epsilon", 1e-300]  # It refuses a tolerance of 0.
        if not (result := bench.command(words, cores)):
            return {}
        steps = re.findall(r"it: \d+\s+fit: (\S+).*MTTKRP\): (\S+) s", result.pop("stdout"))
        fits, seconds = ([float(step[k]) for step in steps] for k in (0, 1))
        return result | {"sweep": statistics.median(seconds), "fit": fits[-1]}

    if not bench.given("alto"):
        return {}
    return bench.once(["alto", path, rank, cores, sweeps], run, peer=True)
