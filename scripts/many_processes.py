"""Fit and save a small tensor on many simulated processes, to show what grows with their number.

    python scripts/many_processes.py --processes 32,2048

`calls` and `kB received` are the busiest process's, for the whole program. `kB held` is the rise of the
simulation's peak memory, divided by the processes. `ms` is the simulated time.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from virtual_cluster import share_of, simulate

import dtn
from dtn.parallel import memory

SHAPE = (24, 20, 16)
CASES = {
    "cp": ("sparse", dict(model="cp", rank=10, method="als")),
    "cp-sampled": ("sparse", dict(model="cp", rank=10, method="leverage", samples=512)),
    "pitf": ("sparse", dict(model="pitf", rank=4, method="als")),
    "tucker": ("sparse", dict(model="tucker", rank=6, method="als")),
    "tr-sampled": ("sparse", dict(model="tr", rank=3, method="leverage", samples=512)),
    "network": ("sparse", dict(model="ia,jab,kbc,c->ijk", rank=3, method="als")),
    "tt-dense": ("dense", dict(model="tt", rank=6, method="als")),
    "tucker-bound": ("dense", dict(model="tucker", error=0.7)),
}


def measured(case, processes, path):
    form, options = CASES[case]
    rng = np.random.default_rng(0)
    array = rng.random(SHAPE) * (rng.random(SHAPE) < 0.3)
    sparse = dtn.SparseTensor(np.argwhere(array), array[array > 0])

    def program(group):
        x = share_of(sparse, group) if form == "sparse" else dtn.DenseTensor(array, comm=group)
        model = dtn.fit(x, max_sweeps=1, threads=1, **options)
        model.save(path)
        return model.run.fit

    simulate(program, 2)  # loads the kernels
    memory.forget_peak()
    before = memory.peak()
    run = simulate(program, processes)
    held = (memory.peak() - before) / processes
    if not np.isclose(dtn.load(path).score(sparse), run.results[0], atol=1e-6):
        raise SystemExit(f"{case}: the saved model does not have the fit that was reported")
    return run.phases[0], held


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--processes", default="32,2048", help="counts, separated by commas")
    parser.add_argument("--cases", default=",".join(CASES), help=f"some of {','.join(CASES)}")
    args = parser.parse_args()
    print("case          processes  calls  kB received  kB held      ms")
    with tempfile.TemporaryDirectory() as folder:
        for case in args.cases.split(","):
            for processes in map(int, args.processes.split(",")):
                cost, held = measured(case, processes, Path(folder, "model.h5"))
                amounts = f"{cost.bytes / 1e3:12.0f} {held / 1e3:8.0f} {cost.seconds * 1e3:7.0f}"
                print(f"{case:13} {processes:9} {cost.calls:6} {amounts}", flush=True)


if __name__ == "__main__":
    main()
