"""Trains of functions, beside teneva's cross approximation (pip install teneva).

error      values and CPU seconds to a relative error of 1e-6; 1e-10 for the quantized function
rank       values and error at a given rank
noise      error under 1% noise, from at most 300,000 values (a million for `hilbert`)
plot       error against values for `piston`, as an image

teneva has its cache and its best setting in hindsight: the starting rank, the growth of the rank and the
half-sweep at which to stop are all chosen by the true error, for which it is charged no values.
Errors are measured on 20,000 separate points, against the function without noise.
"""

import argparse
import itertools
import json
import math
import time
from pathlib import Path

import numpy as np
import teneva
from contestants.functions import FUNCTIONS, frozen_noise, quantized
from threadpoolctl import threadpool_limits

import dtn

CASES = FUNCTIONS | {"quantized": (quantized, [2] * 50, 8)}
SEEDS = 5


class Case:
    def __init__(self, name: str, noise: float = 0.0) -> None:
        self.clean, self.shape, self.rank = CASES[name]
        self.points = np.random.default_rng(2024).integers(self.shape, size=(20000, len(self.shape)))
        self.truth = self.clean(self.points)
        self.noise = noise * math.sqrt(np.mean(self.truth**2))

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return self.clean(positions) + (self.noise and self.noise * frozen_noise(positions))

    def result(self, cores: list, values: int, seconds: float) -> dict:
        missed = dtn.TensorTrain(cores).predict(self.points) - self.truth
        return {
            "values": values,
            "error": np.linalg.norm(missed) / np.linalg.norm(self.truth),
            "seconds": seconds,
        }

    def ours(self, **options) -> dict:
        began = time.process_time()
        model = dtn.fit(dtn.FunctionTensor(self, self.shape), model="tt", threads=1, **options)
        seconds = time.process_time() - began
        return self.result(model.cores, model.run.evaluations, seconds)

    def peer(self, rank: int, growth: int, halves: int, most: float) -> dict | None:
        """None if the half-sweeps would need more than `most` values."""
        calls, info = itertools.count(), {}

        def values(positions: np.ndarray) -> np.ndarray | None:
            return self(positions) if next(calls) < halves * len(self.shape) else None

        began, start = time.process_time(), teneva.rand(self.shape, rank, seed=0)
        settings = {"m": most, "nswp": (halves + 1) // 2, "dr_min": growth, "dr_max": growth}
        cores = teneva.cross(values, start, cache={}, info=info, m_cache_scale=math.inf, **settings)
        seconds = time.process_time() - began
        if info["stop"] == "m":
            return None
        return self.result(cores, info["m"], seconds) | {"setting": [rank, growth, halves]}


def cheapest_peer(case: Case, error: float) -> dict:
    """The setting that reaches the error from the fewest values."""
    grown = (case.peer(1, 2, halves, 10**9) for halves in range(2, 40, 2))
    best = next(result for result in grown if result["error"] <= error)
    # A fixed rank is cheaper if it suffices. Go down from the one that growth reached, until three fail.
    failures = 0
    for rank in range(3 + 2 * best["setting"][2], 1, -1):
        found = [case.peer(rank, 0, 1, best["values"])]
        if found[0] is not None and found[0]["error"] > error:
            found.append(case.peer(rank, 0, 2, best["values"]))
        if found[-1] is not None and found[-1]["error"] <= error:
            best, failures = found[-1], 0
        elif found[0] is not None and (failures := failures + 1) == 3:
            break
    return best


def median(results: list[dict]) -> dict:
    middle = {name: float(np.median([result[name] for result in results])) for name in results[0]}
    return middle | {"worst_error": max(result["error"] for result in results)}


def to_error(name: str, settings: dict) -> dict:
    case, error = Case(name), 1e-10 if name == "quantized" else 1e-6
    if name not in settings:
        settings[name] = cheapest_peer(case, error)["setting"]
    peer = min((case.peer(*settings[name], 10**9) for _ in range(2)), key=lambda result: result["seconds"])
    return {"dtn": median([case.ours(error=error, seed=seed) for seed in range(SEEDS)]), "teneva": peer}


def at_rank(name: str, _: dict) -> dict:
    case = Case(name)
    peers = [case.peer(case.rank, 0, halves, 10**9) for halves in (1, 2, 4)]
    ours = median([case.ours(rank=case.rank, seed=seed) for seed in range(SEEDS)])
    return {"dtn": ours, "teneva": min(peers, key=lambda result: result["error"])}


def under_noise(name: str, _: dict) -> dict:
    case, budget = Case(name, noise=0.01), 1_000_000 if name == "hilbert" else 300_000
    peers = [case.peer(rank, 0, halves, budget) for rank in range(2, case.rank + 2) for halves in (2, 4)]
    peer = min(filter(None, peers), key=lambda result: result["error"])
    return {"dtn": case.ours(rank=case.rank, max_evaluations=budget), "teneva": peer}


def plot(path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, noise in zip(figure.subplots(1, 2), (0, 0.01), strict=True):
        case = Case("piston", noise)
        if noise:
            ours = [case.ours(error=1e-6, max_evaluations=int(n)) for n in np.geomspace(1000, 100_000, 5)]
        else:
            ours = [case.ours(error=error) for error in np.geomspace(1e-1, 1e-7, 7)]
        ranks = (2, 3, 4, 6, 8, 11, 15, 20, 27, 35)[: 7 if noise else None]
        peers = sorted((case.peer(r, 0, h, 10**9) for r in ranks for h in (1, 2)), key=lambda p: p["values"])
        best = [p for k, p in enumerate(peers) if p["error"] <= min(q["error"] for q in peers[: k + 1])]
        best += [best[-1] | {"values": peers[-1]["values"]}]
        for label, results in (("dtn", ours), ("teneva, best setting within the values", best)):
            axes.loglog([r["values"] for r in results], [r["error"] for r in results], "o-", label=label)
        axes.set(xlabel="function values", ylabel="relative error", title="1% noise" if noise else "no noise")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=90)


ROWS = {"error": to_error, "rank": at_rank, "noise": under_noise}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="+", choices=[*ROWS, "plot"])
    parser.add_argument("--functions", type=lambda text: text.split(","), default=list(CASES))
    parser.add_argument("--settings", type=Path, help="keeps teneva's best settings, to spare the search")
    parser.add_argument("--image", type=Path, default=Path("surrogate-values.png"))
    args = parser.parse_args()
    settings = json.loads(args.settings.read_text()) if args.settings and args.settings.exists() else {}
    Case("circuit").ours(error=1e-2)  # imports are not timed
    with threadpool_limits(1):
        for row in args.rows:
            if row == "plot":
                plot(args.image)
                continue
            for name in args.functions:
                print(json.dumps({"row": row, "function": name, **ROWS[row](name, settings)}), flush=True)
                if args.settings:
                    args.settings.write_text(json.dumps(settings))


if __name__ == "__main__":
    main()
