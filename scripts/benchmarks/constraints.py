"""Constrained CP: time to a peer's loss, and the growth of a fit with unknown entries.

nonnegative  on pines, against TensorLy's HALS; the loss is the relative error
poisson      on counts, against pyttb's cp_apr and pygenten; the mean Poisson deviance
missing      on pines with half hidden, against TensorLy's masked CP; the error on the known
growth       a sweep with unknown entries, on ten times as many known ones
"""

from itertools import product

from harness import Bench, list_of, options
from race import race

POISSON_PEERS = [
    ("pyttb cp_apr, pdnr", "toolboxes.pyttb_poisson", {"algorithm": "pdnr"}),
    ("pyttb cp_apr, mu", "toolboxes.pyttb_poisson", {"algorithm": "mu"}),
    ("pygenten gcp_sgd", "genten.poisson", {}),
]


def nonnegative(bench: Bench, cores: int, rank: int) -> None:
    problem = {"path": bench.args.data / "pines.npy", "model": "cp", "rank": rank, "sweeps": 20}
    peers = [
        (f"TensorLy HALS, {init} start", "toolboxes.tensorly_hals", {"init": init})
        for init in ("random", "svd")
    ]
    race(bench, f"nonnegative CP, rank {rank}: pines", cores, problem, peers, [{"nonnegative": True}])


def poisson(bench: Bench, cores: int, rank: int) -> None:
    path = bench.args.data / f"{bench.args.counts}.tns"
    problem = {"path": path, "model": "cp", "rank": rank, "sweeps": 8, "loss": "poisson"}
    case = f"Poisson CP, rank {rank}: {path.stem}"
    race(bench, case, cores, problem, POISSON_PEERS, [{"loss": "poisson"}], slack=0.001)


def missing(bench: Bench, cores: int, rank: int) -> None:
    path = bench.args.data / "pines.npy"
    problem = {"path": path, "model": "cp", "rank": rank, "sweeps": 30, "hidden": 0.5}
    peers = [("TensorLy masked parafac", "toolboxes.tensorly_cp", {})]
    race(bench, f"unknown entries, rank {rank}: pines", cores, problem, peers, [{"missing": True}])


def growth(bench: Bench, cores: int, rank: int) -> None:
    runs = []
    for known in (bench.args.known // 10, bench.args.known):
        path = bench.scratch / f"known-{known}.tns"
        bench.dtn("inputs.write_sparse", cores, path=path, shape=[50_000, 20_000, 100], nnz=known)
        runs.append(bench.dtn("ours.sweep", cores, path=path, rank=rank, sweeps=3, missing=True))
    if all(runs):
        few, many = runs
        case = f"{bench.args.known:,} known entries, rank {rank}"
        for key, unit in (("sweep", "s"), ("peak_memory", "MB")):
            against = "ten times dtn on a tenth"
            bench.row(f"{key.replace('_', ' ')}: {case}", cores, many[key], against, 10 * few[key], unit=unit)


def main() -> None:
    rows = {row.__name__: row for row in (nonnegative, poisson, missing, growth)}
    parser = options(__doc__, list(rows))
    parser.add_argument("--ranks", type=list_of(int), default=[10])
    parser.add_argument("--counts", default="flights4", help="the tensor of the Poisson row")
    parser.add_argument("--known", type=int, default=10**7, help="entries in the growth row")
    args = parser.parse_args()
    bench = Bench("constraints", args)
    for row, rank, cores in product(args.rows, args.ranks, args.cores):
        rows[row](bench, cores, rank)


if __name__ == "__main__":
    main()
