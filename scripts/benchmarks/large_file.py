"""Models of a .npy file that is larger than the memory allowed, fitted from its fibers.

For each model it writes a planted cube with 10% noise, empties the system's cache of it, and runs `dtn fit`
with its memory limited. One pass over the file then gives its own time, the fit's true error, and that of
the planted model, which an exact fit would undercut only by its unknowns' share of the entries.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import dtn

RANKS = {"cp": 10, "tucker": 10, "tt": 10, "tr": 4}


def planted(kind: str, side: int) -> dtn.Model:
    rank, normal = RANKS[kind], np.random.default_rng(0).standard_normal
    factors = [normal((side, rank)) for _ in range(3)]
    if kind in ("cp", "tucker"):
        return dtn.CP(None, factors) if kind == "cp" else dtn.Tucker(normal((rank,) * 3), factors)
    ends = 1 if kind == "tt" else rank
    cores = [normal((ends, side, rank)), normal((rank, side, rank)), normal((rank, side, ends))]
    return dtn.TensorTrain(cores) if kind == "tt" else dtn.TensorRing(cores)


def write(path: Path, model: dtn.Model) -> float:
    """Returns the norm of the noise. Each slice's noise is a window of one long random sequence."""
    side, rng, squares = model.shape[0], np.random.default_rng(1), 0.0
    noise = rng.standard_normal(16 * side**2) * (0.1 * model.norm() / side**1.5)
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": model.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for row in range(side):
            window = noise[rng.integers(15 * side**2) :][: side**2]
            squares += window @ window
            file.write(model.select({0: row}).to_dense().ravel() + window)
        os.fsync(file.fileno())
    return squares**0.5


def uncache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def one_pass(path: Path, model: dtn.Model) -> tuple[float, float, float]:
    """The seconds spent in reading, the tensor's norm, and the norm of the model's error."""
    seconds, squares, missed, piece = 0.0, 0.0, 0.0, np.empty(model.shape[1:])
    with path.open("rb") as file:
        file.seek(-8 * piece.size * model.shape[0], os.SEEK_END)
        for row in range(model.shape[0]):
            began = time.perf_counter()
            file.readinto(piece)
            seconds += time.perf_counter() - began
            squares += np.vdot(piece, piece)
            piece -= model.select({0: row}).to_dense()
            missed += np.vdot(piece, piece)
    return seconds, squares**0.5, missed**0.5


def measured(kind: str, args: argparse.Namespace) -> dict:
    path, output = args.scratch / "large.npy", args.scratch / "large.h5"
    try:
        noise = write(path, planted(kind, args.side))
        uncache(path)
        command = [sys.executable, "-m", "dtn", "fit", path, "--model", kind, "--rank", str(RANKS[kind])]
        limited = {**os.environ, "SLURM_MEM_PER_NODE": str(args.megabytes)}
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock, time.perf_counter()
        subprocess.run([*command, "-o", output, "--no-progress"], env=limited, check=True, stdout=sys.stderr)
        seconds = time.perf_counter() - began
        from_disk = 512 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before)
        uncache(path)
        model, size = dtn.load(output), path.stat().st_size
        pass_seconds, norm, missed = one_pass(path, model)
    finally:
        path.unlink(missing_ok=True)
        output.unlink(missing_ok=True)
    return {
        "model": kind,
        "file_bytes": size,
        "error": missed / norm,
        "planted_error": noise / norm,
        "share_of_entries": model.run.evaluations / args.side**3,
        "bytes_read": model.run.bytes_read,
        "bytes_from_disk": from_disk,
        "peak_memory": model.run.peak_memory,
        "seconds": seconds,
        "one_pass_seconds": pass_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder with room for the file")
    parser.add_argument("--side", type=int, default=1000, help="1000 gives 8 GB, and 1260 gives 16 GB")
    parser.add_argument("--megabytes", type=int, default=2000, help="the memory allowed")
    parser.add_argument("--models", type=lambda text: text.split(","), default=list(RANKS))
    args = parser.parse_args()
    for kind in args.models:
        print(json.dumps(measured(kind, args)), flush=True)


if __name__ == "__main__":
    main()
