"""Run contestants on the same cores, each in its own process, and report them side by side.

Linux only. Nothing heavy is imported here: a child's peak memory starts from its parent's.
"""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Result = dict[str, Any]

CALL = Path(__file__).parent / "contestants" / "call.py"
MPIEXEC = Path(sys.executable).with_name("mpiexec")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
COLUMNS = ("case", "cores", "dtn", "against", "its figure", "its / dtn's", "notes")


def list_of(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(item) for item in text.split(",")]


def options(description: str, rows: Sequence[str]) -> argparse.ArgumentParser:
    """The options that every benchmark has; lists are comma-separated."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def row(name: str) -> str:
        if name not in rows:
            parser.error(f"no row {name!r}; choose from {','.join(rows)}")
        return name

    add = parser.add_argument
    add("--data", type=Path, default=Path("data"), help="the folder that make_tensors.py filled")
    add("--rows", type=list_of(row), default=list(rows), help=f"some of {','.join(rows)}")
    add("--cores", type=list_of(int), default=[1], help="core counts, such as 1,2")
    add("--splatt", type=Path, help="SPLATT's program")
    add("--peer-python", type=Path, help="a Python with pyttb, tensorly, pygenten and pandas")
    add("--mpiexec", default=str(MPIEXEC) if MPIEXEC.exists() else "mpiexec", help="dtn's launcher")
    add("--output", type=Path, help="the JSON file (default: benchmarks/NAME.json)")
    add("--reuse", type=Path, help="take the peers' runs from this earlier JSON file, and say so")
    return parser


def hardware() -> Result:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "system": platform.platform(),
        "blas_kernel": os.environ.get("OPENBLAS_CORETYPE", "native"),
    }


class Bench:
    """One run of one benchmark: its contestants, its table and its JSON file."""

    def __init__(self, name: str, args: argparse.Namespace, columns: Sequence[str] = COLUMNS) -> None:
        self.args = args
        self.output = args.output or Path("benchmarks", f"{name}.json")
        self.output.parent.mkdir(parents=True, exist_ok=True)
        self.earlier = json.loads(args.reuse.read_text())["runs"] if args.reuse else {}
        self._scratch = tempfile.TemporaryDirectory(prefix="dtn-benchmark-")
        self.scratch = Path(self._scratch.name)
        self.record: Result = {
            "command": shlex.join(sys.argv),
            "date": time.strftime("%Y-%m-%d %H:%M"),
            "hardware": hardware(),
            "versions": {},
            "remarks": [],
            "rows": [],
            "runs": {},
        }
        if max(args.cores) > self.record["hardware"]["cores"]:
            sys.exit(f"--cores asks for more than the {self.record['hardware']['cores']} here")
        print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns), flush=True)

    def remark(self, text: str) -> None:
        if text not in self.record["remarks"]:
            self.record["remarks"].append(text)
            print(text, file=sys.stderr)

    def given(self, option: str) -> bool:
        """Whether the peer behind an option was given; says so if it was not."""
        if getattr(self.args, option) is None:
            self.remark(f"Skipped what needs --{option.replace('_', '-')}, which was not given.")
        return getattr(self.args, option) is not None

    def command(self, words: Sequence[Any], cores: int, processes: int = 1, **env: str) -> Result:
        """A command's times, peak memory (of the largest process) and output; {} if it fails."""
        words = [str(word) for word in words]
        if processes > 1:
            words = [*shlex.split(self.args.mpiexec), "-n", str(processes), *words]
        if processes > cores:
            env["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
        env |= dict.fromkeys(THREAD_VARIABLES, str(max(1, cores // processes)))
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            start = time.perf_counter()
            child = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=os.environ | env,
                preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            )
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
            out.seek(0)
            err.seek(0)
            if child.returncode:
                self.remark(f"Failed ({child.returncode}): {shlex.join(words)}\n{err.read()[-1500:]}")
                return {}
            times = {"wall": wall, "cpu": usage.ru_utime + usage.ru_stime}
            return times | {"peak_memory": usage.ru_maxrss * 1024, "stdout": out.read()}

    def once(self, key: Sequence[Any], run: Callable[[], Result], *, peer: bool) -> Result:
        """The result of `run`, which several rows may share."""
        name = json.dumps(key, default=str).replace(str(self.scratch), "")
        runs = self.record["runs"]
        if name not in runs:
            if peer and self.earlier.get(name):
                self.remark(f"Some peers' figures are from an earlier run, {self.args.reuse}.")
                runs[name] = self.earlier[name]
            else:
                runs[name] = run()
            self.record["versions"] |= runs[name].get("versions", {})
            self.save()
        return runs[name]

    def dtn(self, function: str, cores: int, processes: int = 1, **arguments: Any) -> Result:
        """Call `module.function` of the contestants folder with dtn's Python."""
        return self._call(sys.executable, function, cores, processes, arguments, peer=False)

    def peer(self, function: str, cores: int, **arguments: Any) -> Result:
        """The same with the peers' Python."""
        if not self.given("peer_python"):
            return {}
        return self._call(self.args.peer_python, function, cores, 1, arguments, peer=True)

    def _call(
        self, python: Any, function: str, cores: int, processes: int, arguments: Result, peer: bool
    ) -> Result:
        def run() -> Result:
            answer = self.scratch / "answer.json"
            words = [python, CALL, function, json.dumps(arguments, default=str), answer]
            usage = self.command(words, cores, processes)
            usage.pop("stdout", None)
            return usage and usage | json.loads(answer.read_text())

        return self.once([function, cores, processes, arguments], run, peer=peer)

    def row(
        self,
        case: str,
        cores: int,
        ours: float | None,
        against: str,
        theirs: float | None,
        notes: str = "",
        unit: str = "s",
    ) -> float | None:
        """Print one comparison and return its ratio; above 1, dtn is ahead."""
        ratio = theirs / ours if ours and theirs else None
        self.record["rows"].append(
            {"case": case, "cores": cores, "dtn": ours, "against": against, "theirs": theirs}
            | {"ratio": ratio, "unit": unit, "notes": notes}
        )
        cells = [case, str(cores), figure(ours, unit), against, figure(theirs, unit)]
        print("| " + " | ".join([*cells, figure(ratio), notes]) + " |", flush=True)
        self.save()
        return ratio

    def save(self) -> None:
        self.output.write_text(json.dumps(self.record, indent=1))


def reach(trace: list[list[float]], target: float) -> tuple[int, float]:
    """The sweeps and the seconds until a trace first reached a fit, or else all of them."""
    steps = ((k, seconds) for k, (seconds, fit) in enumerate(trace, 1) if fit >= target)
    return next(steps, (len(trace), trace[-1][0]))


def figure(value: float | None, unit: str = "") -> str:
    """Three digits, or a dash for what was not measured. Memory is given in bytes."""
    if value is None:
        return "-"
    value = value / 1e6 if unit == "MB" else value
    return f"{value:.{'0f' if abs(value) >= 100 else '3g'}} {unit}".strip()
