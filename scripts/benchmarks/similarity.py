"""Similarity queries against their targets.

sizes    a batch of pairs with modes of 10^6 against 10^3, the same rows asked for: within 1.5x
naive    pairs of fibers of length 10^5, rank 25, against rebuilding them in NumPy: 1000x
top      exact top 10 among 10^6 slices, rank 32, against FAISS's flat index (needs faiss-cpu): 1x, aim 2x
tucker   pairs on a 40^4 core, processes against one: 1.7x for two
command  `dtn similar` on the flights model, whole command: under 1 s
stream   one search among 10^8 fibers that are never stored: no target
data     100 slices' neighbours by the data's cosines, against SciPy's sparse product: 10x, recall 0.95
"""

import sys
from importlib.util import find_spec
from itertools import product

from harness import Bench, figure, list_of, options


def sizes(bench: Bench, cores: int) -> None:
    run = bench.dtn("queries.pairs_by_size", cores, small=10**3, large=10**6)
    bench.row("100,000 pairs, modes of 10^6", cores, run.get("large"), "modes of 10^3", run.get("small"))


def naive(bench: Bench, cores: int) -> None:
    run = bench.dtn("queries.fiber_pairs", cores, length=10**5, rank=25, order=3)
    notes = f"preprocessing {figure(run.get('prepare'), 's')}"
    bench.row("a pair of fibers of length 10^5", cores, run.get("fast"), "NumPy", run.get("naive"), notes)


def top(bench: Bench, cores: int) -> None:
    if not find_spec("faiss"):
        bench.remark("Skipped the searches, which need faiss-cpu.")
        return
    for measure, spread in product(bench.args.measures, bench.args.spreads):
        problem = {"measure": measure, "spread": spread, "counts": [1, 1000], "slices": 10**6, "rank": 32}
        if not (run := bench.dtn("queries.top", cores, **problem)):
            continue
        case = f"{measure}, spread of norms {spread:g}"
        bench.row(f"{case}: embed and index", cores, run["dtn index"], "FAISS flat", run["faiss index"])
        for count in problem["counts"]:
            notes = f"{run[f'agreement {count}']:.2%} of neighbours agree"
            ours, theirs = run[f"dtn {count}"], run[f"faiss {count}"]
            bench.row(f"{case}: top 10 for {count}", cores, ours, "FAISS flat", theirs, notes)


def tucker(bench: Bench, cores: int) -> None:
    if cores > 1:
        one, all_ = (bench.dtn("queries.tucker_pairs", n, n, repeats=5).get("seconds") for n in (1, cores))
        bench.row(f"2,048 Tucker pairs, {cores} processes", cores, all_, "one process", one)


def command(bench: Bench, cores: int) -> None:
    data, model, dtn = (
        bench.args.data / "flights.csv",
        bench.scratch / "flights.h5",
        [sys.executable, "-m", "dtn"],
    )
    if not model.exists():
        bench.command([*dtn, "fit", data, "--modes", "tailnum,dest,month", "--rank", 25, "-o", model], cores)
    runs = [bench.command([*dtn, "similar", model, "dest=LAX", "--top", 5], cores) for _ in range(3)]
    seconds = sorted(run["wall"] for run in runs)[1] if all(runs) else None
    bench.row("dtn similar flights.h5 dest=LAX", cores, seconds, "the target", 1.0, "median of 3")


def stream(bench: Bench, cores: int) -> None:
    run = bench.dtn("queries.streamed", cores, side=10**4, rank=25)
    notes = f"peak memory {figure(run.get('peak_memory'), 'MB')}"
    bench.row("top 10 among 10^8 fibers, rank 25", cores, run.get("seconds"), "-", None, notes)


def data(bench: Bench, cores: int) -> None:
    for name in bench.args.tensors:
        if run := bench.dtn(
            "queries.neighbours_in_data", cores, path=bench.args.data / f"{name}.tns", count=100
        ):
            notes = (
                f"recall {run['recall']:.3f}, and {run['recall of the model']:.3f} by the model alone; "
                f"{figure(run['scipy index'], 's')} of SciPy's time builds its matrices"
            )
            bench.row(f"{name}: top 10 for 100, by the data", cores, run["dtn"], "SciPy", run["scipy"], notes)


ROWS = {row.__name__: row for row in (sizes, naive, top, tucker, command, stream, data)}


def main() -> None:
    parser = options(__doc__, list(ROWS))
    parser.add_argument("--measures", type=list_of(str), default=["cosine", "inner", "euclidean"])
    parser.add_argument("--spreads", type=list_of(float), default=[0, 1], help="of the slices' log norms")
    parser.add_argument("--tensors", type=list_of(str), default=["docwords", "source"], help="for `data`")
    args = parser.parse_args()
    bench = Bench("similarity", args)
    for row, cores in product(args.rows, args.cores):
        ROWS[row](bench, cores)


if __name__ == "__main__":
    main()
