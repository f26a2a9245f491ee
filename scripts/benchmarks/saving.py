"""What saving and loading cost one process, as simulated processes and their data grow together.

PYTHONPATH=scripts python scripts/benchmarks/saving.py --processes 2,16,256
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from virtual_cluster import mark, simulate

import dtn
from dtn.api.models import wrap
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.tensors.axes import plain_axes

RANK = 25
PHASES = ("save a model", "load it", "write a .npy", "write a dense .h5")


def costs(processes: int, rows: int, folder: Path) -> list:
    rng = np.random.default_rng(0)
    values, block = rng.random((rows, RANK)), rng.random((8, rows // 8, RANK))
    network = dtn.CP(None, [np.ones((1, RANK))] * 2).factorization.network
    axes, dense_axes = plain_axes([rows * processes] * 2), plain_axes([8, rows // 8 * processes, RANK])

    def program(group):
        core = Core(values, np.arange(rows) * processes + group.process)  # rows in no process's order
        model = wrap(Factorization("cp", network, [core, core, Core(np.ones(RANK))], axes, group))
        x = dtn.DenseTensor.from_block(block, (0, rows // 8 * group.process, 0), dense_axes, group)
        mark(group)
        model.save(folder / "model.h5")
        mark(group)
        dtn.load(folder / "model.h5", group)
        mark(group)
        dtn.write(x, folder / "x.npy")
        mark(group)
        dtn.write(x, folder / "x.h5")

    return simulate(program, processes).phases[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", default="2,16,256")
    parser.add_argument("--rows", type=int, default=5000, help="of each factor, on each process")
    args = parser.parse_args()
    print("processes  phase               calls  MB received  simulated ms")
    for processes in map(int, args.processes.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            for phase, cost in zip(PHASES, costs(processes, args.rows, Path(folder)), strict=True):
                figures = f"{cost.calls:6} {cost.bytes / 1e6:12.2f} {1e3 * cost.seconds:13.0f}"
                print(f"{processes:9}  {phase:18} {figures}", flush=True)


if __name__ == "__main__":
    main()
