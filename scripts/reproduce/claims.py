"""Plot the three claims made for exact leverage sampling, for CP and the ring (needs Matplotlib).

residual  one solve's residual over the optimum, against the sample count
samples   the samples that embed the design matrix with distortion 2, against the order
time      the time of a sampled sweep, against the size of the modes
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from problems import Chain, spiky

import dtn

RANKS = {"cp": 16, "tr": 4}  # 16 unknowns in a row of either
TITLES = {"cp": "CP, rank 16", "tr": "Ring, rank 4"}
SAMPLERS = {"leverage": "exact leverage", "product": "product"}
MOST_SAMPLES = 1 << 16


def chain(model: str, order: int, size: int) -> Chain:
    rng = np.random.default_rng(order)
    cores = [spiky(rng, size, 16) for _ in range(order - 1)]
    return Chain(cores if model == "cp" else [core.reshape(-1, 4, 4).swapaxes(0, 1) for core in cores], rng)


def residual(axes: Any, model: str) -> None:
    problem, counts = chain(model, 4, 30), 2 ** np.arange(6, 14)
    for sampler, label in SAMPLERS.items():
        excess = [[problem.trial(sampler, int(n), seed)[1] - 1 for seed in range(15)] for n in counts]
        low, median, high = np.quantile(excess, [0.1, 0.5, 0.9], axis=1)
        axes.loglog(counts, median, "o-", label=label)
        axes.fill_between(counts, low, high, alpha=0.2)
    axes.loglog(counts, 16 / counts, ":", color="gray", label="16 / samples")
    axes.set(xlabel="samples", ylabel="ε = residual / optimum - 1")


def _needed(problem: Chain, sampler: str) -> float:
    count = 64
    while np.median([problem.trial(sampler, count, seed)[0] for seed in range(5)]) > 2:
        if (count := round(count * 2**0.5)) > MOST_SAMPLES:
            return np.nan
    return count


def samples(axes: Any, model: str) -> None:
    orders = [3, 4, 6, 8, 10, 12]
    for sampler, label in SAMPLERS.items():
        axes.semilogy(orders, [_needed(chain(model, n, 200), sampler) for n in orders], "o-", label=label)
    axes.set(xlabel="order", ylabel="samples for distortion 2")


def time(axes: Any, model: str) -> None:
    """On a function, every row of every core is solved for, from 64 fibers of each mode."""
    sizes, seconds = 10 ** np.arange(2, 7), []
    for size in [100, *sizes.tolist()]:  # the first fit loads the kernels
        x = dtn.FunctionTensor(lambda coords: 1.0 + (coords[:, 0] ^ coords[:, 1] ^ coords[:, 2]), (size,) * 3)
        options = {"method": "leverage", "init": "centred", "samples": 64, "max_sweeps": 1, "threads": 1}
        run = dtn.fit(x, RANKS[model], model, **options).run
        seconds.append([run.seconds["sweeps"], run.seconds["sample"]])
    for values, label in zip(np.transpose(seconds[1:]), ["a sampled sweep", "its sampling"], strict=True):
        axes.loglog(sizes, values, "o-", label=label)
    axes.loglog(sizes, seconds[-1][0] * sizes / sizes[-1], ":", color="gray", label="linear")
    axes.set(xlabel="size of each of three modes", ylabel="seconds")


CLAIMS = {claim.__name__: claim for claim in (residual, samples, time)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("claims", nargs="+", choices=CLAIMS)
    parser.add_argument("--folder", type=Path, default=Path("docs/images"), help="for the pictures")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.claims:
        figure = Figure(figsize=(9, 3.4), layout="constrained")
        for axes, model in zip(figure.subplots(1, 2, sharey=True), RANKS, strict=True):
            CLAIMS[name](axes, model)
            axes.set_title(TITLES[model])
            axes.legend()
            for line in axes.lines:
                print(name, model, line.get_label(), *(f"{y:.3g}" for y in line.get_ydata()), sep=", ")
        figure.savefig(args.folder / f"claim-{name}.png", dpi=90)


if __name__ == "__main__":
    main()
