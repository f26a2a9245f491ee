"""Sampled CP, against the codes of the STS-CP papers. Give each as a checkout already built.

sweep  one `leverage` sweep against rdist_tensor's STS-CP and CP-ARLS-LEV, with the fits
fit    a whole `leverage` call to the best fit that STS-CP reaches in --sweeps sweeps, and to 99% of it.
       Both clocks run from arrays in memory to the model. Each side is given the fewest sweeps that
       reach the fit, which are found beforehand. Only dtn pays for measuring its fit
draw   exact samples from fitted factors, against fast_tensor_leverage
"""

from itertools import product
from pathlib import Path

from harness import Bench, Result, figure, list_of, options, reach

SHARES = (1, 0.99)  # of STS-CP's best fit
PATIENCE = 3  # dtn gives up at this many times STS-CP's sweeps.


def rdist_tensor(bench: Bench, sampler: str, cores: int, job: Result) -> Result:
    if not bench.given("rdist_tensor"):
        return {}
    setting = {"checkout": bench.args.rdist_tensor, "sampler": sampler, "sweeps": bench.args.sweeps}
    return bench.peer("sts_cp.sweep", cores, **setting, **job)


def sweep(bench: Bench, name: str, cores: int, job: Result) -> None:
    # rdist_tensor may return NaN without an exact first sweep, so both run one sweep more.
    ours = bench.dtn("ours.sweep", cores, method="leverage", sweeps=bench.args.sweeps + 1, **job)
    for title, sampler in (("STS-CP", "STS_CP"), ("CP-ARLS-LEV", "CP_ARLS_LEV")):
        peer = rdist_tensor(bench, sampler, cores, job)
        fits = " against ".join(f"{run['fit']:.4f}" if run else "-" for run in (ours, peer))
        case = f"`leverage` sweep: {name}"
        bench.row(case, cores, ours.get("sweep"), f"rdist_tensor {title}", peer.get("sweep"), f"fit {fits}")


def fit(bench: Bench, name: str, cores: int, job: Result) -> None:
    if not (peer := rdist_tensor(bench, "STS_CP", cores, job)):
        return
    trace = peer["trace"]
    targets = [share * max(reached for _, reached in trace) for share in SHARES]
    search = {"targets": targets, "most_sweeps": PATIENCE * bench.args.sweeps}
    if not (run := bench.dtn("ours.calls_to_fits", cores, method="leverage", **search, **job)):
        return
    for share, target, ours in zip(SHARES, targets, run["calls"], strict=True):
        sweeps, theirs = reach(trace, target)
        notes = f"target {target:.4f}; dtn: fit {ours['fit']:.4f}, {ours['sweeps']} sweeps"
        if short := ours["fit"] < target:
            notes += f", SHORT of the target after {figure(ours['seconds'], 's')}"
        notes += f"; peer: {sweeps} sweeps, after {figure(peer['opening'], 's')} to set up and sweep exactly"
        case = f"`leverage` call to {share:.0%} of the fit: {name}"
        bench.row(case, cores, None if short else ours["seconds"], "rdist_tensor STS-CP", theirs, notes)


def draw(bench: Bench, name: str, cores: int, job: Result) -> None:
    factors = bench.scratch / f"{job['path'].stem}-{job['rank']}.npz"
    fitting = {"path": job["path"], "rank": job["rank"], "sweeps": bench.args.sweeps, "output": factors}
    if not bench.dtn("ours.fitted_factors", bench.record["hardware"]["cores"], **fitting):
        return
    ours, peer = bench.dtn("ours.draw", cores, factors=factors, samples=job["samples"]), {}
    if bench.given("fast_tensor_leverage"):
        checkout = bench.args.fast_tensor_leverage
        peer = bench.peer("sts_cp.draw", cores, checkout=checkout, factors=factors, samples=job["samples"])
    case = f"{job['samples']:,} exact samples: {name}"
    for key, notes in (("seconds", "both from the factors"), ("draw", "its trees already built")):
        notes += "; mean over the modes"
        bench.row(case, cores, ours.get("seconds"), "fast_tensor_leverage", peer.get(key), notes)


def main() -> None:
    rows = {"sweep": sweep, "fit": fit, "draw": draw}
    parser = options(__doc__, list(rows))
    parser.add_argument("--rdist-tensor", type=Path)
    parser.add_argument("--fast-tensor-leverage", type=Path)
    parser.add_argument("--tensors", type=list_of(str), default=["trigrams", "docwords"])
    parser.add_argument("--ranks", type=list_of(int), default=[25])
    parser.add_argument("--samples", type=int, default=65536)
    parser.add_argument("--sweeps", type=int, default=6)
    args = parser.parse_args()
    bench = Bench("sampled", args)
    for row, tensor, rank, cores in product(args.rows, args.tensors, args.ranks, args.cores):
        job = {"path": args.data / f"{tensor}.tns", "rank": rank, "samples": args.samples}
        rows[row](bench, f"{tensor}, rank {rank}", cores, job)


if __name__ == "__main__":
    main()
