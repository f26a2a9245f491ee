"""How fits of a sparse tensor scale out. Each result is a line of JSON.

    python scripts/benchmarks/scale_out.py TABLE TENSOR --processes 1,16,64

sweeps      an exact and a sampled sweep, on simulated processes
fit         the whole default fit after reading, on simulated processes
weak        sweeps over the first 250,000 nonzeros for each simulated process, and over a power law as large
placements  the chosen placement against a grid: the tensor shuffled, a uniform one, and orders 4 and 5
real        sweeps on real processes, beside their simulation and, with --splatt, SPLATT's MPI build
"""

import argparse
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import dtn
from dtn.layouts import placement
from dtn.parallel import launch
from dtn.scaling.power_law import power_law
from dtn.tensors.axes import plain_axes

sys.path[0] = str(Path(__file__).parents[1])  # for virtual_cluster

SHARE = 250_000  # nonzeros for each process, in weak scaling
SHAPE = 5_000, 10_000, 500  # of the power law on one process; each mode grows with the processes' cube root
SWEEPS = 4
FITS = 3  # of which the fastest counts, as with sweeps


def report(**row):
    print(json.dumps(row), flush=True)


def fit_options(args, method):
    samples = None if method == "als" else args.samples
    return dict(rank=args.rank, model=args.model, method=method, samples=samples)


def simulated_sweeps(x, args, processes, **labels):
    from virtual_cluster import one_sweep, share_of

    for method in args.methods:
        cost = one_sweep(partial(share_of, x), processes, args.bandwidth, **fit_options(args, method))
        report(**labels, model=args.model, method=method, processes=processes, nnz=x.nnz, **cost._asdict())


def sweeps(x, args):
    for processes in args.processes:
        simulated_sweeps(x, args, processes, table="sweeps", tensor=args.tensor.stem)


def fit(x, args):
    from virtual_cluster import share_of, simulate

    def program(group):
        return dtn.fit(share_of(x, group), args.rank, model=args.model, threads=1).run

    for processes in args.processes:
        runs = (simulate(program, processes, args.bandwidth) for _ in range(FITS))
        (run, *_), (cost,) = min(runs, key=lambda simulated: simulated.seconds)
        sampled = sum(step.samples is not None for step in run.history)
        found = dict(fit=run.fit, sweeps=run.sweeps, sampled=sampled)
        report(table="fit", tensor=args.tensor.stem, processes=processes, **found, **cost._asdict())


def first(x, count):
    return dtn.SparseTensor.from_sorted([c[:count] for c in x.columns], x.values[:count], x.axes, x.group)


def weak(x, args):
    for processes in args.processes:
        simulated_sweeps(first(x, SHARE * processes), args, processes, table="weak", tensor=args.tensor.stem)
        shape = [round(size * processes ** (1 / 3)) for size in SHAPE]
        generated = power_law(shape, SHARE * processes, 0, x.group)
        simulated_sweeps(generated, args, processes, table="weak", tensor="power law")


def variants(x, count):
    rng, part = np.random.default_rng(0), first(x, count)
    columns = [rng.permutation(size)[column] for size, column in zip(x.shape, part.columns, strict=True)]
    yield "shuffled", dtn.SparseTensor.from_entries(columns, part.values, x.axes, x.group)
    columns = list(rng.integers(100_000, size=(3, count)))
    yield (
        "uniform",
        dtn.SparseTensor.from_entries(columns, np.ones(count), plain_axes([100_000] * 3), x.group),
    )
    yield "order 4", power_law([500_000, 100_000, 10_000, 500], count, 0, x.group)
    yield "order 5", power_law([500_000, 100_000, 10_000, 500, 24], count, 0, x.group)


def placements(x, args):
    """Each process gets random nonzeros, as it does from a file whose lines are shuffled."""
    from virtual_cluster import mark, simulate

    def program(whole, shares, group):
        mine = shares[group.process]
        part = dtn.SparseTensor.from_sorted(
            [c[mine] for c in whole.columns], whole.values[mine], whole.axes, group
        )
        mark(group)
        limits = dict(max_sweeps=SWEEPS, tol=0, threads=1)
        dtn.fit(part, callback=lambda _: mark(group), **limits, **fit_options(args, "als"))

    for name, whole in variants(x, min(x.nnz, args.nnz)):
        for processes in args.processes:
            owners = np.random.default_rng(0).integers(processes, size=whole.nnz, dtype=np.uint16)
            shares = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
            for choice, counted in ("chosen", placement.COUNTED), ("grid", np.inf):
                with patch.object(placement, "COUNTED", counted):
                    phases = simulate(partial(program, whole, shares), processes, args.bandwidth).phases
                cost, labels = min(phases[2:-1]), dict(table="placements", tensor=name, placement=choice)
                set_up = phases[1].seconds - cost.seconds
                report(**labels, processes=processes, set_up=set_up, **cost._asdict())


def launched(args):
    """What each real process runs."""
    x, group = dtn.read(args.tensor), launch.world()
    for method in args.methods:
        calls, limits = [], dict(max_sweeps=2 * SWEEPS + 1, tol=0, threads=1)
        options = fit_options(args, method)
        history = dtn.fit(
            x, callback=lambda _, calls=calls: calls.append(group.calls), **limits, **options
        ).run.history
        seconds = float(np.diff([step.seconds for step in history]).min())
        found = dict(seconds=seconds, bytes=history[SWEEPS - 1].bytes, calls=int(np.diff(calls).min()))
        if group.process == 0:
            report(table="real", tensor=args.tensor.stem, method=method, processes=group.size, **found)


def real(args):
    for processes in args.processes:
        count = ["-n", str(processes)]
        subprocess.run([args.mpiexec, *count, sys.executable, *sys.argv, "--launched"], check=True)
        if args.splatt and processes > 1:
            words = [args.splatt_mpiexec, *count, args.splatt, "cpd", args.tensor, "--rank", args.rank]
            words += ["--threads", 1, "--iters", SWEEPS, "--tol", 0, "--nowrite"]
            text = subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout
            seconds = min(map(float, re.findall(r"its = +\d+ \((\S+)s\)", text)))
            report(
                table="real", tensor=args.tensor.stem, method="SPLATT", processes=processes, seconds=seconds
            )
    if not args.no_simulation:
        args.processes = [processes for processes in args.processes if processes > 1]
        sweeps(dtn.read(args.tensor), args)


def parsed(words=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["sweeps", "fit", "weak", "placements", "real"])
    parser.add_argument("tensor", type=Path)
    parser.add_argument("--processes", type=lambda text: list(map(int, text.split(","))), default=[1, 16, 64])
    parser.add_argument("--methods", type=lambda text: text.split(","), default=["als", "leverage"])
    parser.add_argument("--model", default="cp")
    parser.add_argument("--rank", type=int, default=25)
    parser.add_argument("--samples", type=int, default=65536)
    parser.add_argument("--bandwidth", type=float, default=1e9, help="bytes a second for a simulated process")
    parser.add_argument("--nnz", type=int, default=10_000_000, help="of each tensor in `placements`")
    parser.add_argument("--mpiexec", default="mpiexec")
    parser.add_argument("--splatt", help="the path of SPLATT's MPI build")
    parser.add_argument("--splatt-mpiexec", default="mpiexec", help="the launcher of that build's MPI")
    parser.add_argument("--no-simulation", action="store_true", help="in `real`")
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args(words)


if __name__ == "__main__":
    args = parsed()
    if args.table == "real":
        launched(args) if args.launched else real(args)
    else:
        globals()[args.table](dtn.read(args.tensor), args)
