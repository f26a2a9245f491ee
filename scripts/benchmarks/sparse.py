"""Sparse CP on real tensors, against SPLATT, ALTO and pygenten.

sweep      one float64 `als` sweep, against SPLATT and ALTO
genten     the same, against pygenten
single     the same in float32, against SPLATT's single-precision build
default    `dtn fit` with no option but the rank, against SPLATT's whole 30-sweep command; and a plot
command    whole commands, from the text file to a saved model with 99% of SPLATT's 30-sweep fit.
           Each side is given the fewest sweeps that reach it, which are found beforehand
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

import alto
import splatt
from harness import Bench, Result, list_of, options, reach

ROWS = ("sweep", "genten", "single", "default", "command", "processes", "memory", "split", "gather")
TARGET_SWEEPS, TARGET_SHARE = 30, 0.99
LOADING = 1.0  # seconds


class Case:
    """One tensor and rank on some cores. Each method in ROWS prints its rows."""

    def __init__(self, bench: Bench, path: Path, rank: int, cores: int) -> None:
        self.bench, self.path, self.rank, self.cores = bench, path, rank, cores
        self.name = f"{path.stem}, rank {rank}"
        self.traces: dict[str, list[list[float]]] = {}

    def row(self, what: str, *cells: object, **keywords: str) -> None:
        self.bench.row(f"{what}: {self.name}", self.cores, *cells, **keywords)

    def splatt(self) -> Result:
        args = self.bench.args
        whole = bool({"default", "command"} & set(args.rows))
        return splatt.cpd(
            self.bench, self.path, self.rank, self.cores, TARGET_SWEEPS if whole else args.sweeps, whole
        )

    def als(self, cores: int, processes: int = 1, path: Path | None = None, **options: str) -> Result:
        job = {"path": path or self.path, "rank": self.rank, "sweeps": self.bench.args.sweeps}
        return self.bench.dtn("ours.sweep", cores, processes, method="als", **job, **options)

    def fit_command(self, *options: object) -> Result:
        """The wall time and peak memory of `dtn fit`, the saved model's fit, and the trace of its sweeps."""
        words = [sys.executable, "-m", "dtn", "fit", self.path, "--rank", self.rank, "--json", *options]

        def run(again: bool = False) -> Result:
            if not (
                result := self.bench.command([*words, "-o", self.bench.scratch / "model.h5"], self.cores)
            ):
                return {}
            record = json.loads(result.pop("stdout"))
            # Only a machine's first run compiles. Loading the kernels, which is a small part of that, counts.
            if record["seconds"]["compile"] > LOADING and not again:
                return run(again=True)
            trace = [(step["seconds"], step["fit"]) for step in record["history"]]
            return result | {"fit": record["fit"], "trace": trace, "phases": record["seconds"]}

        return self.bench.once([*words[3:], self.cores], run, peer=False)

    def sweep(self) -> None:
        ours = self.als(self.cores).get("sweep")
        self.row("`als` sweep", ours, "SPLATT", self.splatt().get("sweep"))
        if peer := alto.cpd(self.bench, self.path, self.rank, self.cores, self.bench.args.sweeps):
            self.row("`als` sweep", ours, "ALTO", peer["sweep"])

    def genten(self) -> None:
        job = {"path": self.path, "rank": self.rank, "sweeps": self.bench.args.sweeps}
        peer = self.bench.peer("genten.sweep", self.cores, **job)
        ours = self.als(self.cores).get("sweep")
        self.row("`als` sweep", ours, "pygenten", peer.get("sweep"), peer.get("setting", ""))

    def single(self) -> None:
        peer = splatt.cpd(
            self.bench, self.path, self.rank, self.cores, self.bench.args.sweeps, build="splatt_single"
        )
        ours = self.als(self.cores, dtype="float32").get("sweep")
        self.row("float32 sweep", ours, "SPLATT, single precision", peer.get("sweep"))

    def default(self) -> None:
        if (peer := self.splatt()) and (ours := self.fit_command()):
            start = ours["phases"]["start"]  # it sweeps over a sample, so it counts
            trace = [[start + seconds, fit] for seconds, fit in ours["trace"]]
            self.traces = {"SPLATT": peer["trace"], "dtn": trace}
            notes = (
                f"fit {ours['fit']:.4f} after {len(ours['trace'])} sweeps; SPLATT {peer['trace'][-1][1]:.4f}"
            )
            self.row("default command", ours["wall"], "SPLATT", peer["wall"], notes)
            self.row("its memory", ours["peak_memory"], "SPLATT", peer["peak_memory"], unit="MB")

    def command(self) -> None:
        if not (peer := self.splatt()) or not (default := self.fit_command()):
            return
        target = TARGET_SHARE * peer["trace"][-1][1]
        # SPLATT is not charged for the sweeps that it ran after reaching the target.
        theirs = peer["wall"] - peer["trace"][-1][0] + reach(peer["trace"], target)[1]
        sweeps = reach(default["trace"], target)[0]
        while (ours := self.fit_command("--max-sweeps", sweeps)) and ours["fit"] < target and sweeps < 100:
            sweeps += 1 + sweeps // 10
        if ours:
            notes = f"--max-sweeps {sweeps}: fit {ours['fit']:.4f}, target {target:.4f}"
            self.row(
                "whole command", ours["wall"] if ours["fit"] >= target else None, "SPLATT", theirs, notes
            )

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
        for colour, (name, trace) in zip(("tab:orange", "tab:blue"), case.traces.items(), strict=True):
            axes.plot(*zip(*trace, strict=True), ".-", color=colour, label=name)
        target = TARGET_SHARE * case.traces["SPLATT"][-1][1]
        axes.axhline(target, color="grey", linestyle=":", label="99% of SPLATT's last fit")
        title = f"{case.name}, {case.cores} core{'s' * (case.cores > 1)}"
        axes.set(title=title, xlabel="seconds in the start and the sweeps", ylabel="fit", xscale="log")
        axes.legend(loc="lower right", fontsize="small")
    picture.savefig(path, dpi=110)


def main() -> None:
    parser = options(__doc__, ROWS)
    parser.add_argument("--tensors", type=list_of(str), default=["trigrams", "docwords"])
    parser.add_argument("--ranks", type=list_of(int), default=[25])
    parser.add_argument("--splatt-single", type=Path, help="SPLATT's program, built in single precision")
    parser.add_argument("--alto", type=Path, help="ALTO's program cpd64")
    parser.add_argument("--sweeps", type=int, default=4, help="for the time of one sweep")
    args = parser.parse_args()
    bench = Bench("sparse", args)
    cases = []
    for tensor, rank, cores in product(args.tensors, args.ranks, args.cores):
        cases.append(Case(bench, args.data / f"{tensor}.tns", rank, cores))
        for row in args.rows:
            if cores == args.cores[0] or row not in ("processes", "split", "gather"):
                getattr(cases[-1], row)()
    for peer in ("SPLATT", "ALTO", "pygenten"):
        rows = [r for r in bench.record["rows"] if r["case"].startswith("`als` sweep:")]
        if ratios := [r["ratio"] for r in rows if r["against"] == peer and r["ratio"]]:
            mean = statistics.geometric_mean(ratios)
            print(f"\n`als` sweep against {peer}: geometric mean {mean:.2f}, least {min(ratios):.2f}")
    if traced := [case for case in cases if case.traces]:
        plot(traced, bench.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
