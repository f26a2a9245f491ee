"""How dense fits and a similarity search scale out, on simulated processes. Each result is a line of JSON.

    python scripts/benchmarks/scale_out_dense.py --processes 1,16,64

cp, tucker  an exact sweep of rank 25 over a generated float64 cube: the mean of two, which share passes
bound       the whole Tucker fit of that cube to an error of 0.2
search      the ten nearest by cosine, of 1,000 among 4 million slices of a random CP model of rank 25
"""

import argparse
import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dtn
from dtn.networks.alignment import on_group
from dtn.parallel.group import Group
from dtn.scaling.smooth import smooth
from dtn.similarity.queries import Similarity

sys.path[0] = str(Path(__file__).parents[1])
from virtual_cluster import Cost, mark, simulate  # noqa: E402

JOBS = ("cp", "tucker", "bound", "search")
RANK, REPEATS = 25, 3


def sweep(model, side, processes):
    def program(group):
        limits = dict(max_sweeps=2 * REPEATS + 2, tol=0, threads=1)
        x = smooth([side] * 3, 0, group)
        dtn.fit(x, RANK, model, method="als", callback=lambda _: mark(group), **limits)

    sweeps = simulate(program, processes).phases[1 : 2 * REPEATS + 1]
    return min(Cost(*np.mean(pair, axis=0).tolist()) for pair in zip(sweeps, sweeps[1:], strict=False))


def fastest(prepare, work, processes):
    def program(group):
        prepared = prepare(group)
        for _ in range(REPEATS):
            mark(group)
            work(prepared)

    return min(simulate(program, processes).phases[1:])


def bound(side, processes):
    fit = partial(dtn.fit, model="tucker", error=0.2, threads=1)
    return fastest(partial(smooth, [side] * 3, 0), fit, processes)


def search(candidates, processes):
    """Each repeat builds its index anew."""
    rng = np.random.default_rng(0)
    model = dtn.CP(np.ones(RANK), [rng.standard_normal((size, RANK)) for size in (candidates, 100, 100)])
    keys = rng.integers(candidates, size=1000)
    whole = replace(model.factorization, group=Group())  # one thread, as the simulation times no others
    return fastest(partial(on_group, whole), lambda f: Similarity(f, [0]).top(keys), processes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--processes", default="1,16,64", help="counts, separated by commas")
    parser.add_argument("--jobs", default=",".join(JOBS), help=f"some of {','.join(JOBS)}")
    parser.add_argument("--side", type=int, default=512, help="of the cube")
    parser.add_argument("--candidates", type=int, default=4_000_000)
    args = parser.parse_args()
    jobs = {name: partial(sweep, name, args.side) for name in ("cp", "tucker")}
    jobs |= {"bound": partial(bound, args.side), "search": partial(search, args.candidates)}
    for job in args.jobs.split(","):
        for processes in map(int, args.processes.split(",")):
            cost = jobs[job](processes)
            print(
                json.dumps({"table": "dense", "job": job, "processes": processes, **cost._asdict()}),
                flush=True,
            )


if __name__ == "__main__":
    main()
