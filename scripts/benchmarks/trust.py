"""Whether the default fit can be trusted. These figures are counts and fits, so load does not change them.

recovery: noiseless planted models that are recovered, beside TensorLy's default.
cancelling: CP of random choices of the flights table's columns, beside the same fit without the penalty.
averaging: the excess error of sampled fits of the pines image over exact ALS.
"""

import argparse
import itertools
import logging
import warnings
from pathlib import Path

import numpy as np
import tensorly
from tensorly import decomposition

import dtn

COLUMNS = ["month", "day", "hour", "carrier", "tailnum", "origin", "dest"]
KINDS = ["cp", "sparse cp", "tucker", "tt", "tr", "pitf"]


def planted(kind: str, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """A model with random sizes and a random rank."""
    shape, normal = rng.integers(14, 31, size=3), rng.standard_normal
    rank = int(rng.integers(2, 4 if kind == "tr" else 6))
    if kind == "pitf":
        pairs = [normal((shape[a], rank)) @ normal((rank, shape[b])) for a, b in ((0, 1), (0, 2), (1, 2))]
        return pairs[0][:, :, None] + pairs[1][:, None] + pairs[2][None], rank
    if kind in ("tt", "tr"):
        bonds = [rank if kind == "tr" else 1, rank, rank]
        return dtn.TensorRing([normal((bonds[k], shape[k], bonds[k - 2])) for k in range(3)]).to_dense(), rank
    factors = [
        normal((size, rank)) * (rng.random((size, rank)) < (0.3 if "sparse" in kind else 1)) for size in shape
    ]
    model = dtn.Tucker(normal((rank,) * 3), factors) if kind == "tucker" else dtn.CP(None, factors)
    return model.to_dense(), rank


def by_tensorly(kind: str, array: np.ndarray, rank: int, seed: int) -> np.ndarray | None:
    if kind == "tucker":
        return tensorly.tucker_to_tensor(decomposition.tucker(array, [rank] * 3))
    if kind == "tt":
        return decomposition.tensor_train(array, [1, rank, rank, 1]).to_tensor()
    if kind == "tr":
        return decomposition.tensor_ring_als(array, rank, ls_solve="normal_eq", random_state=seed).to_tensor()
    return None if kind == "pitf" else decomposition.parafac(array, rank, random_state=seed).to_tensor()


def recovery(args: argparse.Namespace) -> None:
    print("| model | baseline | dtn | TensorLy |\n|---|--:|--:|--:|")
    for kind, baseline in itertools.product(args.kinds, (0, 288)):
        ours = theirs = 0
        for seed in range(args.trials):
            signal, rank = planted(kind, np.random.default_rng([seed, KINDS.index(kind)]))
            array, rank, allowed = signal + baseline, rank + bool(baseline), 1e-3 * np.linalg.norm(signal)
            x = (
                dtn.SparseTensor(np.argwhere(array), array[array != 0], array.shape)
                if "sparse" in kind
                else array
            )
            ours += np.linalg.norm(dtn.fit(x, rank, kind.split()[-1], seed=seed).to_dense() - array) < allowed
            try:
                rival = by_tensorly(kind, array, rank, seed)
            except np.linalg.LinAlgError:
                continue
            theirs += rival is not None and np.linalg.norm(rival - array) < allowed
        print(f"| {kind} | {baseline} | {ours} | {'' if kind == 'pitf' else theirs} |", flush=True)


def cancelling(args: argparse.Namespace) -> None:
    choices = [modes for count in (3, 4) for modes in itertools.combinations(COLUMNS, count)]
    print("| columns | rank | ‖weights‖ / ‖model‖ | with no penalty | fit over that |")
    print("|---|--:|--:|--:|--:|")
    for number in np.random.default_rng(0).permutation(len(choices))[: args.trials]:
        modes, rank = list(choices[number]), (5, 10, 25)[number % 3]
        x = dtn.read(args.data / "flights.csv", modes=modes, na=["NA"])
        auto, plain = dtn.fit(x, rank), dtn.fit(x, rank, ridge=0)
        ratios = " | ".join(f"{np.linalg.norm(model.weights) / model.norm():.2f}" for model in (auto, plain))
        print(f"| {','.join(modes)} | {rank} | {ratios} | {auto.run.fit / plain.run.fit:.4f} |", flush=True)


def averaging(args: argparse.Namespace) -> None:
    array, options = np.load(args.data / "pines.npy"), {"max_sweeps": 40, "init": "data"}
    print("| model | rank | samples | `product` | `leverage` |\n|---|---|--:|--:|--:|")
    for model, rank, samples in (
        ("tt", 20, 2000),
        ("tucker", (30, 30, 10), 250),
        ("tr", 10, 2000),
        ("cp", 100, 2000),
    ):
        least = 1 - dtn.fit(array, rank, model, method="als", tol=0, **options).run.fit
        fits = [
            dtn.fit(array, rank, model, method=name, samples=samples, **options)
            for name in ("product", "leverage")
        ]
        excess = " | ".join(f"{(1 - fitted.run.fit) / least - 1:.1%}" for fitted in fits)
        print(f"| {model} | {rank} | {samples} | {excess} |", flush=True)


def main() -> None:
    tables = {table.__name__: table for table in (recovery, cancelling, averaging)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--trials", type=int, default=30, help="seeds, or choices of columns (at most 70)")
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    tables[args.table](args)


if __name__ == "__main__":
    main()
