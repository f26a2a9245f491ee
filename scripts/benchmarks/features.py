"""Each feature through Python, the command line and two processes, on a table and one ten times as large.

The figures are CPU seconds, summed over processes. A process that waits for the other keeps its core
busy, so two processes that must share a core seem far slower than they are.
A Python call starts from the same files as its command, but with the libraries and kernels loaded.
"""

import os
import sys
from pathlib import Path

from harness import Bench, figure, options

READ = "--modes user,item,day --value amount"
FIT = f"{READ} --rank 16 --max-sweeps 5 -o out.h5"
# The call of the same name is in contestants/calls.py. A feature without a command has None.
COMMANDS = {
    "info": f"info events.csv {READ}",
    "convert": f"convert events.csv out.h5 {READ}",
    "fit": f"fit events.csv {FIT}",
    "poisson": f"fit events.csv {FIT} --loss poisson",
    "softmax": f"fit events.csv {FIT} --loss softmax --target item",
    "ranks": f"ranks events.csv {READ} --ranks 2,4 --starts 2 --max-sweeps 5",
    "similar": "similar model.h5 user=u1",
    "similar_data": "similar model.h5 user=u1 --data events.csv",
    "similar_all": "similar model.h5 item --all -o out.csv",
    "recommend": "recommend model.h5 user=u1 --mode item --seen events.csv",
    "predict": "predict model.h5 events.csv -o out.csv",
    "evaluate": "evaluate model.h5 held.csv --seen events.csv",
    "evaluate_ranking": "evaluate model.h5 held.csv --mode item --seen events.csv",
    "odd_entries": "anomalies model.h5 events.csv",
    "odd_slices": "anomalies model.h5 events.csv --mode user",
    "report": "report model.h5 -o out.html",
    "export": "convert model.h5 out.csv",
    "select": "convert model.h5 out.h5 --select day=2024-03-01",
    "project": None,
    "algebra": None,
    "rounding": None,
}
COLUMNS = ("feature", "Python", "command", "two processes", "the command's memory")


def measure(bench: Bench, feature: str, folder: Path) -> list[float | None]:
    """The figures of COLUMNS."""
    os.chdir(folder)
    cores, job = min(2, bench.record["hardware"]["cores"]), {"feature": feature, "folder": folder}
    call = bench.dtn("calls.timed", 1, **job).get("seconds")
    if (command := COMMANDS[feature]) is None:
        return [call, None, bench.dtn("calls.timed", cores, 2, **job).get("seconds"), None]
    words = [sys.executable, "-m", "dtn", *command.split()]
    one, two = bench.command(words, 1), bench.command(words, cores, processes=2)
    return [call, one.get("cpu"), two.get("cpu"), one.get("peak_memory")]


def main() -> None:
    parser = options(__doc__, list(COMMANDS))
    parser.add_argument("--table-rows", type=int, default=500_000, help="of the larger table")
    args = parser.parse_args()
    args.output = (args.output or Path("benchmarks", "features.json")).resolve()
    bench = Bench("features", args, COLUMNS)
    folders = [bench.scratch / str(rows) for rows in (args.table_rows // 10, args.table_rows)]
    for folder in folders:
        bench.dtn("calls.prepare", 1, folder=folder, rows=int(folder.name))
    for feature in args.rows:
        small, large = (measure(bench, feature, folder) for folder in folders)
        units = ("s", "s", "s", "MB")
        cells = [
            ", ".join(figure(value, unit) for value in pair)
            for *pair, unit in zip(small, large, units, strict=True)
        ]
        print("| " + " | ".join([feature, *cells]) + " |", flush=True)
        bench.record["rows"].append({"feature": feature, "small": small, "large": large})
        bench.save()


if __name__ == "__main__":
    main()
