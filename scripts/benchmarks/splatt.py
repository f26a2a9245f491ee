"""SPLATT's `cpd` command as a contestant."""

import re
import statistics
from itertools import accumulate
from pathlib import Path

from harness import Bench, Result


def cpd(
    bench: Bench, path: Path, rank: int, cores: int, sweeps: int, write: bool = False, build: str = "splatt"
) -> Result:
    """Seconds for a sweep, the trace of (seconds in sweeps, fit), wall time and peak memory."""

    def run() -> Result:
        words = [getattr(bench.args, build).resolve(), "cpd", path, "--rank", rank, "--threads", cores]
        words += ["--iters", sweeps, "--tol", 0, "--seed", 1, "--csf", "all"]
        words += ["--stem", bench.scratch / "splatt"] if write else ["--nowrite"]
        result = bench.command(words, cores)
        for factor in bench.scratch.glob("splatt.*.mat"):
            factor.unlink()
        if not result:
            return {}
        text = result.pop("stdout")
        steps = re.findall(r"its = +\d+ \((\S+)s\) +fit = (\S+)", text)
        seconds, fits = ([float(step[k]) for step in steps] for k in (0, 1))
        # SPLATT prints milliseconds, so short sweeps are better taken from their total.
        mean = float(re.findall(r"CPD +(\S+)s", text)[-1]) / len(steps)
        return result | {
            "sweep": statistics.median(seconds) if mean > 0.05 else mean,
            "trace": list(zip(accumulate(seconds), fits, strict=True)),
            "versions": {"splatt": re.findall(r"splatt v(\S+)", text)[0]},
        }

    if not bench.given(build):
        return {}
    return bench.once([build, path, rank, cores, sweeps, write], run, peer=True)
