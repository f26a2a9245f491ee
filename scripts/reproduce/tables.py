"""Print the tables of docs/reproductions.md: published results beside dtn's."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from problems import Chain, spiky

import dtn
from dtn.fitting.methods import METHODS

Rows = Iterator[list[Any]]
PUBLISHED = {
    "distortion, exact": [1.28, 1.29, 1.30, 1.29, 1.31, 1.31, 1.29],
    "distortion, product": [4.2, 7.3, 11.0, 13.5, 22.7, 32.3, 40.5],
    "residual ratio, exact": [1.007, 1.006, 1.004, 1.004, 1.001, 1.001, 1.000],
    "residual ratio, product": [1.013, 1.024, 1.041, 1.075, 1.129, 1.205, 1.312],
}
PINES_RANKS = {"cp": 25, "tr": 5, "tucker": [30, 30, 10], "tt": 20}


def distortion(args: argparse.Namespace) -> Rows:
    rng, counts = np.random.default_rng(0), range(3, 10)
    factors, medians = [spiky(rng, 65536, 64) for _ in range(max(counts))], []
    for count in counts:
        chain = Chain(factors[:count], rng)
        trials = [
            [chain.trial(sampler, 5000, seed) for sampler in ("leverage", "product")]
            for seed in range(args.trials)
        ]
        medians.append(np.median(trials, axis=0).T.ravel())
    yield ["factors", *counts]
    for (name, published), ours in zip(PUBLISHED.items(), np.transpose(medians), strict=True):
        digits = 3 if "ratio" in name else 2 if "exact" in name else 1
        yield [name, *(f"{value:.{digits}f}" for value in ours)]
        yield ["*published*", *(f"*{value:.{digits}f}*" for value in published)]


def _planted(model: str, order: int, rng: np.random.Generator) -> np.ndarray:
    if model == "cp":
        factors = rng.standard_normal((order, 6, 4))
        factors[:, 0, :] = factors[:, :, 0] = 0
        factors[:, 0, 0] = 4
        array = dtn.CP(np.ones(4), list(factors)).to_dense()
    else:
        cores = np.zeros((order, 3, 6, 3))
        cores[:, 0, 0, 0] = 3
        array = dtn.TensorRing(list(cores)).to_dense()
    return array + 0.01 * rng.standard_normal(array.shape)


def planted(args: argparse.Namespace) -> Rows:
    yield ["model", "method", "samples", "least error", "median", "largest"]
    for model, rank, init, samples, names in [
        ("cp", 4, "range", 50, ["cp-als", "tns-cp", "cp-als-es", "cp-arls-lev"]),
        ("tr", 3, "random", 1000, ["tr-als", "tns-tr", "tr-als-es", "tr-als-sampled"]),
    ]:
        for name in names:
            count, errors = samples if METHODS[name].sampler else None, []
            for seed in range(args.trials):
                array = _planted(model, args.order, np.random.default_rng(seed))
                options = {"samples": count, "init": init, "seed": seed, "max_sweeps": 20, "tol": 0}
                errors.append(1 - dtn.fit(array, rank, method=name, **options).run.fit)
            yield [model, f"`{name}`", count or "", *(f"{e:.3g}" for e in np.quantile(errors, [0, 0.5, 1]))]


def ridge(args: argparse.Namespace) -> Rows:
    """The core's solve alone: a Tucker model of a matrix of ones, with both factors fixed."""
    yield ["n", "optimal loss", "*published*", "sampled loss", "*published*"]
    for size, *published in [(1024, 0.0307253, 0.0323), (4096, 0.506764, 0.5198)]:
        legacy, row = np.random.RandomState(0), [size]
        factors = [legacy.normal(1, 0.001, (size, 64)) for _ in range(2)]
        ones, start = np.ones((size, size)), dtn.Tucker(np.zeros((64, 64)), factors)
        for options, theirs in zip(
            [{"method": "als"}, {"method": "kronecker-ridge", "samples": 38048}], published, strict=True
        ):
            fitted = dtn.fit(ones, init=start, fixed=[0, 1], ridge=1e-3, max_sweeps=1, **options)
            loss = np.sum((fitted.to_dense() - 1) ** 2) + 1e-3 * np.sum(fitted.core**2)
            row += [f"{loss:.6g}", f"*{theirs}*"]
        yield row


def pines(args: argparse.Namespace) -> Rows:
    array = np.ascontiguousarray(np.load(args.pines), float)
    yield ["model", "method", "sweeps", "relative error", "seconds"]
    for model, rank in PINES_RANKS.items():
        for name, method in METHODS.items():
            if method.model in (None, model):
                samples = 2000 if method.sampler and not method.adaptive else None
                options = {"method": name, "samples": samples, "tol": 0, "threads": 1}
                dtn.fit(array[:30, :30, :30], rank, model, max_sweeps=1, **options)  # loads the kernels
                began = time.perf_counter()
                run = dtn.fit(array, rank, model, max_sweeps=10, **options).run
                yield [
                    model,
                    f"`{name}`",
                    run.sweeps,
                    f"{1 - run.fit:.4f}",
                    f"{time.perf_counter() - began:.2f}",
                ]


def function(args: argparse.Namespace) -> Rows:
    asked: list[int] = []

    def values(coords: np.ndarray) -> np.ndarray:
        asked.append(len(coords))
        return 1 / (1 + coords.sum(axis=1))

    held_out = np.random.default_rng(99).integers(100, size=(100_000, 6))
    truth = values(held_out)
    yield ["rank", "sweeps", "values computed", "held-out relative error"]
    for rank in (4, 6, 8):
        asked.clear()
        train = dtn.fit(dtn.FunctionTensor(values, (100,) * 6), rank, "tt")
        error = np.linalg.norm(train.predict(held_out) - truth) / np.linalg.norm(truth)
        yield [rank, train.run.sweeps, f"{sum(asked):,}", f"{error:.1e}"]


TABLES = {table.__name__: table for table in (distortion, planted, ridge, pines, function)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--order", type=int, default=6, help="of the planted tensors; 10 as published")
    parser.add_argument("--pines", type=Path, default=Path("data/pines.npy"))
    args = parser.parse_args()
    for name in args.tables:
        for number, row in enumerate(TABLES[name](args)):
            print(
                "|", " | ".join(map(str, row)), "|" + ("\n|" + "---|" * len(row)) * (not number), flush=True
            )
        print()


if __name__ == "__main__":
    main()
