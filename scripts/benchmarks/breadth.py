"""Every kind of job, on generated inputs, against the best peer or a stated baseline.

orders   an `als` sweep at orders 3 to 8, against SPLATT
ranks    the same at ranks 1 to 512
shapes   the same with a mode of 2, with uniform and power-law slices, and on two processes
models   each model on dense, sparse and function tensors: time to a peer's error
use      saving, loading and predicting, against NumPy
growth   time and memory with ten times the nonzeros
start    start-up times with a warm and a cold compiler cache, against their budgets
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import splatt
from harness import Bench, list_of, options
from race import EXACT_PEERS, PYTTB_CP, race

SWEEPS = 5
CUBE = [20_000, 10_000, 5_000]


def generated(bench: Bench, shape: list[int], nnz: int, skew: float = 1.0) -> Path:
    path = bench.scratch / f"{'x'.join(map(str, shape))}-{nnz}-{skew}.tns"
    bench.dtn("inputs.write_sparse", 1, path=path, shape=shape, nnz=nnz, skew=skew)
    return path


def against_splatt(bench: Bench, cores: int, name: str, path: Path, rank: int, processes: int = 1) -> None:
    ours = bench.dtn("ours.sweep", cores, processes, path=path, rank=rank, sweeps=SWEEPS, method="als")
    peer = splatt.cpd(bench, path, rank, cores, SWEEPS)
    bench.row(f"`als` sweep, rank {rank}: {name}", cores, ours.get("sweep"), "SPLATT", peer.get("sweep"))


def orders(bench: Bench, cores: int) -> None:
    for order in bench.args.orders:
        path = generated(bench, [6000 // (mode + 1) for mode in range(order)], bench.args.nnz)
        against_splatt(bench, cores, f"order {order}", path, 16)


def ranks(bench: Bench, cores: int) -> None:
    for rank in bench.args.ranks:
        against_splatt(bench, cores, "order 3", generated(bench, CUBE, bench.args.nnz), rank)


def shapes(bench: Bench, cores: int) -> None:
    nnz = bench.args.nnz
    against_splatt(bench, cores, "a mode of 2", generated(bench, [50_000, 2, 30_000], nnz), 16)
    against_splatt(bench, cores, "uniform", generated(bench, CUBE, nnz, skew=0.0), 16)
    against_splatt(bench, cores, "power law", generated(bench, CUBE, nnz), 16)
    if bench.record["hardware"]["cores"] > 1:
        against_splatt(bench, 2, "power law, two processes", generated(bench, CUBE, nnz), 16, processes=2)


def models(bench: Bench, cores: int) -> None:
    shape = [180, 160, 140]
    dense, sparse = bench.scratch / "dense.npy", generated(bench, shape, 100_000)
    bench.dtn("inputs.write_dense", 1, path=dense, shape=shape)
    kinds = {"dense": {"path": dense}, "sparse": {"path": sparse}, "function": {"function": shape}}
    # A peer that takes only arrays is given the sparse tensor as one, free of charge.
    # For a function it is charged for computing the array.
    for (model, rank), kind in product({"cp": 9, "tucker": 7, "tt": 6, "tr": 3}.items(), kinds):
        problem = kinds[kind] | {"model": model, "rank": rank, "sweeps": 1 if model == "tt" else 8}
        race(bench, f"{model}, rank {rank}: {kind}", cores, problem, EXACT_PEERS[model])
    for kind in kinds:
        problem = kinds[kind] | {"model": "ia,ajb,bk->ijk", "rank": 6, "sweeps": 1}
        race(bench, f"a train as an expression, rank 6: {kind}", cores, problem, EXACT_PEERS["tt"])
        # No peer fits PITF. Its yardstick is as many sweeps of CP with as many parameters.
        job = kinds[kind] | {"model": "pitf", "rank": 4, "sweeps": 8}
        ours = bench.dtn("search.whole_call", cores, fitter="ours.fitter", problem=job, setting={"tol": 0})
        job = job | {"model": "cp", "rank": 8}
        peer = bench.peer("search.whole_call", cores, fitter=PYTTB_CP[1], problem=job, setting={})
        case = f"pitf, rank 4, 8 sweeps: {kind}"
        bench.row(
            case, cores, ours.get("seconds"), "pyttb cp_als, rank 8", peer.get("seconds"), "other models"
        )


def use(bench: Bench, cores: int) -> None:
    run = bench.dtn("ours.use", cores, folder=bench.scratch, count=bench.args.nnz)
    for case, ours, baseline, theirs in run.get("rows", []):
        bench.row(case, cores, ours, baseline, theirs)


def growth(bench: Bench, cores: int) -> None:
    paths = [generated(bench, [10 * size for size in CUBE], k * bench.args.nnz) for k in (1, 10)]
    for method in ("als", "auto"):
        job = {"rank": 16, "sweeps": SWEEPS, "method": method}
        small, large = (bench.dtn("ours.sweep", cores, path=path, **job) for path in paths)
        for key, unit in (("seconds", "s"), ("peak_memory", "MB")):
            if small and large:
                case = f"read and fit {10 * bench.args.nnz:,} nonzeros, `{method}`"
                bench.row(case, cores, large[key], "twelve times dtn on a tenth", 12 * small[key], unit=unit)


def start(bench: Bench, cores: int) -> None:
    fit = ["fit", generated(bench, [30, 20, 10], 500), "-o", bench.scratch / "tiny.h5", "--rank"]
    with tempfile.TemporaryDirectory() as cache:

        def seconds(*words: object) -> float | None:
            return bench.command([sys.executable, "-m", "dtn", *words], cores, NUMBA_CACHE_DIR=cache).get(
                "wall"
            )

        cold, warm, new_rank = seconds(*fit, 3), seconds(*fit, 3), seconds(*fit, 21)
        bench.row("`dtn --help`", cores, seconds("--help"), "budget", 0.3)
    bench.row("a tiny fit, warm cache", cores, warm, "budget", 1.5)
    if cold and warm and new_rank:
        bench.row("a tiny fit, cold cache", cores, cold, "warm, and 15 s", warm + 15)
        bench.row("a tiny fit at a new rank", cores, new_rank, "warm, and 3 s", warm + 3)


def main() -> None:
    rows = {row.__name__: row for row in (orders, ranks, shapes, models, use, growth, start)}
    parser = options(__doc__, list(rows))
    parser.add_argument("--orders", type=list_of(int), default=[3, 4, 5, 6, 7, 8])
    parser.add_argument("--ranks", type=list_of(int), default=[1, 2, 7, 33, 128, 512])
    parser.add_argument("--nnz", type=int, default=500_000, help="of the generated tensors")
    args = parser.parse_args()
    bench = Bench("breadth", args)
    for row, cores in product(args.rows, args.cores):
        rows[row](bench, cores)


if __name__ == "__main__":
    main()
