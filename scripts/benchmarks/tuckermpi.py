"""TuckerMPI's `sthosvd` program as a contestant."""

import re
import shlex
from pathlib import Path

from harness import THREAD_VARIABLES, Bench, Result

RUNS = 2


def sthosvd(bench: Bench, raw: Path, shape: list[int], error: float, processes: int) -> Result:
    """Its own clock's seconds for the decomposition, without reading, on its best grid; and its ranks.

    `raw` holds float64 values in C order, which TuckerMPI reads as the tensor with its modes reversed.
    """

    def attempt(cut: int) -> Result:
        grid = [processes if mode == cut else 1 for mode in range(len(shape))]
        (files := bench.scratch / "files.txt").write_text(f"{raw}\n")
        settings = {
            "Automatic rank determination": "true",
            "Perform STHOSVD": "true",
            "SV Threshold": error,
            "Global dims": " ".join(map(str, shape[::-1])),
            "Grid dims": " ".join(map(str, grid)),
            "Input file list": files,
            "SV directory": bench.scratch,
            "Stats file": bench.scratch / "stats.txt",
            "Timing file": bench.scratch / "times.csv",
        }
        path = bench.scratch / "settings.txt"
        path.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        launcher = [*shlex.split(bench.args.peer_mpiexec), "-n", processes]
        words = [*launcher, bench.args.tuckermpi.resolve(), "--parameter-file", path]
        one_thread = [f"{name}=1" for name in THREAD_VARIABLES]
        if not (result := bench.command(["env", *one_thread, *words], processes)):
            return {}
        text = result.pop("stdout")
        ranks = re.findall(r"Global tensor size after .*: ([\d ]+),", text)[-1].split()
        seconds = float(re.findall(r"Total +: \S+ (\S+)", text)[-1])
        return result | {"seconds": seconds, "rank": [int(rank) for rank in ranks[::-1]]}

    def run() -> Result:
        cuts = range(len(shape) if processes > 1 else 1)
        attempts = [attempt(cut) for cut in cuts for _ in range(RUNS)]
        return min(filter(None, attempts), key=lambda result: result["seconds"], default={})

    if not bench.given("tuckermpi"):
        return {}
    return bench.once(["tuckermpi", raw, error, processes], run, peer=True)
