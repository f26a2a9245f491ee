"""Count the work, bytes and memory of CP fits on 1 to 16 processes, beside the cost model's predictions.

python scripts/counts.py                 the tables of docs/scaling.md
python scripts/counts.py TENSOR.tns      the same counts for a file
python scripts/counts.py --projection    the plan for the packet tensor
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import dtn
from dtn.cli.output import print_table
from dtn.fitting import costs
from dtn.layouts import source_of
from dtn.parallel import launch, subsets
from dtn.scaling.counting import counted
from dtn.scaling.power_law import power_law

RANK, SAMPLES = 25, 16_384
SHAPE = (5_000, 10_000, 500)
PACKETS = (3_600_000, 11_000_000, 54_000), 6_900_000_000


def tensors(options, group):
    if options.tensor:
        yield Path(options.tensor).name, dtn.read(options.tensor, comm=group)
        return
    yield "power law", power_law(SHAPE, int(options.nnz), 0, group)
    if group.size in (4, 16):
        yield "20% in a slice", power_law(SHAPE, int(options.nnz), 0, group, heaviest=0.2)
        yield "modes x 100", power_law([100 * size for size in SHAPE], int(options.nnz), 0, group)


def count(options, group):
    for name, x in tensors(options, group):
        sizes = source_of(x, [[mode] for mode in range(len(x.shape))]).sizes
        problem = sizes, x.nnz, RANK, group.size
        for samples in (None, SAMPLES):
            cost = (
                costs.sampled_cost(*problem, samples, True) if samples else costs.exact_cost(*problem, True)
            )
            row = {"tensor": name, "sizes": sizes, "nnz": x.nnz, "samples": samples, "processes": group.size}
            row |= counted(x, RANK, samples) | {"model": cost._asdict()}
            if group.process == 0:
                print(json.dumps(row), flush=True)


def table(rows):
    def cells(row):
        model = row["model"]
        return [
            *(row["tensor"], "sampled" if row["samples"] else "exact", row["processes"]),
            *(round(row[name], 2) for name in ("entries", "work")),
            *(round(amount / 1e6, 2) for amount in (row["bytes"], model["received"])),
            *(round(amount / 1e6, 1) for amount in (row["memory"], model["memory"])),
        ]

    rows.sort(key=lambda row: (row["tensor"], bool(row["samples"])))
    header = "tensor,sweep,processes,nonzeros,work,MB received,model,MB of memory,model"
    print_table(header.split(","), map(cells, rows))


def projection():
    rows = []
    for processes in (512, 2048):
        for name, cost in (
            ("exact", costs.exact_cost(*PACKETS, RANK, processes, counts=True)),
            ("65,536 samples", costs.sampled_cost(*PACKETS, RANK, processes, 1 << 16, counts=True)),
        ):
            amounts = cost.own, cost.repeated, cost.received, cost.memory
            rows.append([processes, name, *(round(amount / 1e6, 1) for amount in amounts), cost.collectives])
    print_table(
        ["processes", "sweep", "own ms", "repeated ms", "MB received", "MB of memory", "collectives"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tensor", nargs="?")
    parser.add_argument("--nnz", type=float, default=4e6)
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--projection", action="store_true")
    parser.add_argument("--json", type=Path, help="also write the counts here")
    options = parser.parse_args()
    if options.projection:
        projection()
    elif launch.launched():
        for processes in options.processes:
            with subsets.first_processes(launch.world(), processes, threads=1) as group:
                if group:
                    count(options, group)
    else:
        mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", str(max(options.processes))]
        environment = {**os.environ, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
        lines = subprocess.check_output([*mpiexec, sys.executable, *sys.argv], env=environment)
        rows = list(map(json.loads, lines.splitlines()))
        if options.json:
            options.json.write_text(json.dumps(rows))
        table(rows)


if __name__ == "__main__":
    main()
