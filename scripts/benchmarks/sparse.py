"""Sparse CP on real tensors, against SPLATT and pygenten.

sweep      one float64 `als` sweep, against SPLATT
genten     the same, against pygenten
fit        time in sweeps to 99% of SPLATT's 30-sweep fit, with dtn's defaults; and a plot
command    the whole command, from the text file to a saved model of that fit
processes  an `als` sweep on two processes, against one
memory     peak memory on one process, against SPLATT
split      data memory of the largest of four processes, against a lone one
gather     the exact kernel against a loop that only gathers the same rows
"""

import json
import statistics
import sys
from itertools import product
from pathlib import Path

import splatt
from harness import Bench, Result, figure, list_of, options

ROWS = ("sweep", "genten", "fit", "command", "processes", "memory", "split", "gather")
TARGET_SWEEPS, TARGET_SHARE = 30, 0.99


def reach(trace: list[list[float]], target: float) -> tuple[int, float]:
    """The sweeps and the seconds until a trace first reached a fit; infinite if it never did."""
    steps = ((k, seconds) for k, (seconds, fit) in enumerate(trace, 1) if fit >= target)
    return next(steps, (len(trace), float("inf")))


class Case:
    """One tensor and rank on some cores. Each method in ROWS prints its rows."""

    def __init__(self, bench: Bench, path: Path, rank: int, cores: int) -> None:
        self.bench, self.path, self.rank, self.cores = bench, path, rank, cores
        self.name = f"{path.stem}, rank {rank}"
        self.traces: dict[str, list[list[list[float]]]] = {}

    def row(self, what: str, *cells: object, **keywords: str) -> None:
        self.bench.row(f"{what}: {self.name}", self.cores, *cells, **keywords)

    def splatt(self) -> Result:
        args = self.bench.args
        sweeps = TARGET_SWEEPS if {"fit", "command"} & set(args.rows) else args.sweeps
        return splatt.cpd(self.bench, self.path, self.rank, self.cores, sweeps, "command" in args.rows)

    def als(self, cores: int, processes: int = 1, path: Path | None = None) -> Result:
        job = {"path": path or self.path, "rank": self.rank, "sweeps": self.bench.args.sweeps}
        return self.bench.dtn("ours.sweep", cores, processes, method="als", **job)

    def defaults(self) -> tuple[float, list[list[list[float]]]]:
        """The target fit, and dtn's trace towards it for each seed."""
        if not self.splatt():
            return 0.0, []
        target = TARGET_SHARE * self.splatt()["trace"][-1][1]
        job = {"path": self.path, "rank": self.rank, "target": target, "seeds": self.bench.args.seeds}
        return target, self.bench.dtn("ours.climb", self.cores, **job).get("traces", [])

    def sweep(self) -> None:
        self.row("`als` sweep", self.als(self.cores).get("sweep"), "SPLATT", self.splatt().get("sweep"))

    def genten(self) -> None:
        job = {"path": self.path, "rank": self.rank, "sweeps": self.bench.args.sweeps}
        peer = self.bench.peer("genten.sweep", self.cores, **job)
        ours = self.als(self.cores).get("sweep")
        self.row("`als` sweep", ours, "pygenten", peer.get("sweep"), peer.get("setting", ""))

    def fit(self) -> None:
        target, traces = self.defaults()
        if traces:
            self.traces = {"SPLATT": [self.splatt()["trace"]], "dtn": traces}
            times = [reach(trace, target)[1] for trace in traces]
            median = statistics.median(times)
            theirs = reach(self.splatt()["trace"], target)[1]
            notes = f"fit {target:.4f}; by seed: {', '.join(map(figure, times))}"
            self.row("sweeps to fit", median if median < float("inf") else None, "SPLATT", theirs, notes)

    def command(self) -> None:
        target, traces = self.defaults()
        if not traces:
            return
        peer = self.splatt()
        # SPLATT is not charged for the sweeps that it ran after reaching the target.
        theirs = peer["wall"] - peer["trace"][-1][0] + reach(peer["trace"], target)[1]
        by_time = sorted(zip(traces, self.bench.args.seeds, strict=True), key=lambda run: run[0][-1])
        trace, seed = by_time[len(by_time) // 2]
        words = [sys.executable, "-m", "dtn", "fit", self.path, "--rank", self.rank, "--json"]
        words += ["--seed", seed, "--max-sweeps", len(trace), "-o", self.bench.scratch / "model.h5"]
        if ours := self.bench.command(words, self.cores):
            fit = json.loads(ours["stdout"])["fit"]
            notes = f"--max-sweeps {len(trace)}: fit {fit:.4f}, target {target:.4f}, in {ours['wall']:.1f} s"
            self.row("whole command", ours["wall"] if fit >= target else None, "SPLATT", theirs, notes)
            self.row("its memory", ours["peak_memory"], "SPLATT", peer["peak_memory"], unit="MB")

    def processes(self) -> None:
        two, one = self.als(2, processes=2), self.als(1)
        case = f"`als` sweep on two processes: {self.name}"
        self.bench.row(case, 2, two.get("sweep"), "dtn on one core", one.get("sweep"))

    def memory(self) -> None:
        ours, theirs = self.als(self.cores).get("peak_memory"), self.splatt().get("peak_memory")
        self.row("peak memory of `als`", ours, "SPLATT", theirs, unit="MB")

    def split(self) -> None:
        tiny = self.bench.scratch / "tiny.tns"
        tiny.write_text(
            "".join(f"{i} {j} {(i * j) % 7 + 1} {i}\n" for i, j in product(range(1, 9), repeat=2))
        )

        def data_memory(cores: int, processes: int) -> int | None:
            full, idle = self.als(cores, processes), self.als(cores, processes, tiny)
            return full["peak_memory"] - idle["peak_memory"] if full and idle else None

        four = data_memory(min(4, self.bench.record["hardware"]["cores"]), 4)
        notes = "peak, less that of a tiny fit"
        self.row(
            "largest of four processes", four, "dtn on one", data_memory(self.cores, 1), notes, unit="MB"
        )

    def gather(self) -> None:
        run = self.bench.dtn("internals.kernel_and_gather", 1, path=self.path, rank=self.rank)
        self.bench.row(f"exact kernel: {self.name}", 1, run.get("kernel"), "gathering", run.get("gather"))


def plot(cases: list[Case], path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(3, len(cases))
    lines = -(-len(cases) // columns)
    picture = Figure(figsize=(4 * columns, 3.2 * lines), layout="constrained")
    for place, case in enumerate(cases, 1):
        axes = picture.add_subplot(lines, columns, place)
        for colour, (name, traces) in zip(("tab:orange", "tab:blue"), case.traces.items(), strict=True):
            for k, trace in enumerate(traces):
                axes.plot(*zip(*trace, strict=True), ".-", color=colour, label=None if k else name)
        axes.axhline(case.defaults()[0], color="grey", linestyle=":", label="99% of SPLATT's last fit")
        title = f"{case.name}, {case.cores} core{'s' * (case.cores > 1)}"
        axes.set(title=title, xlabel="seconds in sweeps", ylabel="fit", xscale="log")
        axes.legend(loc="lower right", fontsize="small")
    picture.savefig(path, dpi=110)


def main() -> None:
    parser = options(__doc__, ROWS)
    parser.add_argument("--tensors", type=list_of(str), default=["trigrams", "docwords"])
    parser.add_argument("--ranks", type=list_of(int), default=[25])
    parser.add_argument("--seeds", type=list_of(int), default=[0, 1, 2])
    parser.add_argument("--sweeps", type=int, default=4, help="for the time of one sweep")
    args = parser.parse_args()
    bench = Bench("sparse", args)
    cases = []
    for tensor, rank, cores in product(args.tensors, args.ranks, args.cores):
        cases.append(Case(bench, args.data / f"{tensor}.tns", rank, cores))
        for row in args.rows:
            if cores == args.cores[0] or row not in ("processes", "split", "gather"):
                getattr(cases[-1], row)()
    for peer in ("SPLATT", "pygenten"):
        rows = [r for r in bench.record["rows"] if r["case"].startswith("`als` sweep:")]
        if ratios := [r["ratio"] for r in rows if r["against"] == peer and r["ratio"]]:
            mean = statistics.geometric_mean(ratios)
            print(f"\n`als` sweep against {peer}: geometric mean {mean:.2f}, least {min(ratios):.2f}")
    if traced := [case for case in cases if case.traces]:
        plot(traced, bench.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
