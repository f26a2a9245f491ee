"""Dense tensors.

exact, sampled  time to within 1% of a peer's error, against the better of pyttb and TensorLy
bound           `large` to an error bound, on a process for each core: Tucker against TuckerMPI,
                and a train against one pass that only adds the array up

A sampled row is against TensorLy's sampled method, with as many samples. Neither peer samples
for Tucker or trains, so there it is against their exact methods.
`large` is generated: 512 x 512 x 512 in float64 (1.07 GB), a Tucker model plus 5% noise.
"""

from itertools import product
from pathlib import Path

import tuckermpi
from harness import Bench, list_of, options
from race import EXACT_PEERS, race

SAMPLES = 2000
# Rank, the first peer's sweeps, and the method that stands for exact fitting beside the default.
MODELS = {
    "cp": (25, 20, "als"),
    "tucker": ([30, 30, 10], 5, "hooi"),
    "tt": (20, 1, "tt-svd"),
    "tr": (5, 10, "als"),
}
SAMPLED_PEERS = EXACT_PEERS | {
    "cp": [("TensorLy randomised_parafac", "toolboxes.tensorly_cp", {"samples": SAMPLES})],
    "tr": [("TensorLy tensor_ring_als_sampled", "toolboxes.tensorly_ring", {"samples": SAMPLES})],
}


def large_tensor(bench: Bench) -> Path:
    path = bench.scratch / f"large-{bench.args.side}.npy"
    bench.dtn("inputs.write_dense", max(bench.args.cores), path=path, shape=[bench.args.side] * 3)
    return path


def bound_rows(bench: Bench, error: float, processes: int) -> None:
    path, raw = large_tensor(bench), bench.scratch / "large.raw"
    bench.dtn("inputs.write_raw", 1, path=raw, source=path)
    peer = tuckermpi.sthosvd(bench, raw, [bench.args.side] * 3, error, processes)
    for model in ("tucker", "tt"):
        if ours := bench.dtn("ours.within_error", processes, processes, path=path, model=model, error=error):
            case = f"{model}, error {error}: large"
            notes = f"dtn: ranks {ours['rank']}, error {ours['error']:.4f}"
            if model == "tucker":
                notes += f"; peer: ranks {peer.get('rank')}"
                bench.row(case, processes, ours["seconds"], "TuckerMPI", peer.get("seconds"), notes)
            else:
                bench.row(case, processes, ours["seconds"], "one pass", ours["pass"], notes)


def main() -> None:
    parser = options(__doc__, ["exact", "sampled", "bound"])
    parser.add_argument("--tuckermpi", type=Path, help="TuckerMPI's program sthosvd, built with MPI")
    parser.add_argument("--peer-mpiexec", default="mpiexec", help="the launcher of that MPI")
    parser.add_argument("--errors", type=list_of(float), default=[0.2, 0.1], help="for the row `bound`")
    parser.add_argument("--tensors", type=list_of(str), default=["pines", "large"])
    parser.add_argument("--models", type=list_of(str), default=list(MODELS))
    parser.add_argument("--side", type=int, default=512, help="of the generated tensor")
    parser.add_argument("--sweeps", type=int, help="at most this many set the target")
    parser.add_argument("--named", action="store_true", help="also time dtn's exact method by name")
    args = parser.parse_args()
    bench = Bench("dense", args)
    for error, cores in product(args.errors if "bound" in args.rows else [], args.cores):
        bound_rows(bench, error, cores)
    races = [row for row in args.rows if row != "bound"]
    for tensor, model, row, cores in product(args.tensors, args.models, races, args.cores):
        path = large_tensor(bench) if tensor == "large" else args.data / f"{tensor}.npy"
        rank, sweeps, exact = MODELS[model]
        problem = {"path": path, "model": model, "rank": rank, "sweeps": min(sweeps, args.sweeps or sweeps)}
        case = f"{model}, rank {rank}: {tensor}"
        peers = (EXACT_PEERS if row == "exact" else SAMPLED_PEERS)[model]
        if tensor == "large":  # There a full SVD takes eight times as long as a randomized one.
            peers = [peer for peer in peers if peer[2].get("svd") != "truncated_svd"]
        settings = [{"method": "leverage", "samples": SAMPLES}]
        if row == "exact":
            settings = [{}] + [{"method": exact}] * args.named
        race(bench, case, cores, problem, peers, settings)


if __name__ == "__main__":
    main()
