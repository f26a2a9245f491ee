"""Draw the three figures of the similarity page from measurements on this machine (Linux, Matplotlib).

cp          one core: the speed-up of a pair of CP fibers over rebuilding them, by rank and order
tucker      the speed-up of Tucker pairs over q processes, each of which has a core
break-even  one core: from what fiber length, and after how many pairs, the fast method wins

The measurements are kept in benchmarks/poster.json.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from harness import MPIEXEC, Bench, list_of  # noqa: E402


def fiber_pairs(bench: Bench, cases: Sequence[tuple[int, int, int]]) -> list[dict[str, float]]:
    """The times for each (fiber length, rank, order)."""
    return bench.dtn("queries.many_fiber_pairs", 1, cases=cases)["times"]


def draw_cp(bench: Bench, figure: Figure) -> None:
    axes, ranks = figure.subplots(), [5, 10, 25, 50, 100]
    for order in (3, 4, 6):
        times = fiber_pairs(bench, [(10**5, rank, order) for rank in ranks])
        axes.loglog(ranks, [run["naive"] / run["fast"] for run in times], "o-", label=f"order {order}")
    axes.set(xlabel="rank", ylabel="speed-up over NumPy", title="CP: a pair of fibers of length 100,000")
    axes.set_ylim(100, 10_000)
    axes.set_xticks(ranks, map(str, ranks))
    axes.set_xticks([], minor=True)
    axes.legend()


def draw_tucker(bench: Bench, figure: Figure) -> None:
    axes, cores = figure.subplots(), len(os.sched_getaffinity(0))
    counts = sorted({2**k for k in range(cores.bit_length())} | {cores})
    for rank, order in [(48, 3), (128, 3), (24, 4), (40, 4), (16, 5)]:
        times = [bench.dtn("queries.tucker_pairs", q, q, rank=rank, order=order)["seconds"] for q in counts]
        label = f"core ${rank}^{order}$ ({times[0]:.2g} s on one)"
        axes.plot(counts, [times[0] / seconds for seconds in times], "o-", label=label)
    axes.plot(counts, counts, ":", color="gray", label="ideal")
    axes.set(xlabel="processes", ylabel="speed-up over one process", xticks=counts)
    axes.set_title("Tucker: 2,048 pairs of fibers")
    axes.legend()


def draw_break_even(bench: Bench, figure: Figure) -> None:
    figure.set_figwidth(10)
    (each, repaid), lengths = figure.subplots(1, 2), [3, 10, 30, 100, 1000, 10**4, 10**5]
    for rank in (5, 25, 100):
        times = fiber_pairs(bench, [(length, rank, 3) for length in lengths])
        each.loglog(lengths, [run["naive"] / run["fast"] for run in times], "o-", label=f"rank {rank}")
        gains = [run["naive"] - run["fast"] for run in times]
        pairs = [run["prepare"] / g if g > 0 else float("nan") for run, g in zip(times, gains, strict=True)]
        repaid.loglog(lengths, pairs, "o-")
    each.axhline(1, linestyle=":", color="gray")
    each.set(xlabel="fiber length", ylabel="speed-up over NumPy", title="CP, order 3: one more pair")
    repaid.set(xlabel="fiber length", ylabel="pairs", title="Pairs that repay the preprocessing")
    each.legend()


FIGURES: dict[str, Any] = {"cp": draw_cp, "tucker": draw_tucker, "break-even": draw_break_even}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--figures", type=list_of(str), default=list(FIGURES), help="comma-separated")
    parser.add_argument("--folder", type=Path, default=Path("docs/images"), help="for the pictures")
    parser.add_argument("--output", type=Path, help="the JSON file")
    parser.add_argument("--mpiexec", default=str(MPIEXEC) if MPIEXEC.exists() else "mpiexec")
    parser.set_defaults(reuse=None, cores=[1])
    args = parser.parse_args()
    if not set(args.figures) <= set(FIGURES):
        parser.error(f"choose figures from {','.join(FIGURES)}")
    bench = Bench("poster", args)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.figures:
        figure = Figure(figsize=(6, 4), layout="constrained")
        FIGURES[name](bench, figure)
        figure.savefig(path := args.folder / f"similarity-{name}.png", dpi=110)
        print(f"Wrote {path}", file=sys.stderr)


if __name__ == "__main__":
    main()
