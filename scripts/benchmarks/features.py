"""Each feature through Python, the command line and two processes, on a table and one ten times as large.

The figures are CPU seconds, summed over processes. A process that waits for the other keeps its core
busy, so two processes that must share a core seem far slower than they are.
A Python call starts from the same files as its command, but with the libraries and kernels loaded.
"""

import sys
from contextlib import chdir
from pathlib import Path

from harness import Bench, Result, figure, options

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
COLUMNS = {"Python": "s", "command": "s", "two processes": "s", "the command's memory": "MB"}


def measure(bench: Bench, feature: str, folders: list[Path]) -> dict[str, list[float | None]]:
    """For each of COLUMNS, a figure for each folder."""
    cores = min(2, bench.record["hardware"]["cores"])

    def called(cores: int, processes: int) -> list[float | None]:
        return bench.dtn("calls.timed", cores, processes, feature=feature, folders=folders).get("seconds", [])

    def commanded(words: str, cores: int, processes: int) -> list[Result]:
        runs = []
        for folder in folders:
            with chdir(folder):
                runs.append(bench.command([sys.executable, "-m", "dtn", *words.split()], cores, processes))
        return runs

    if (words := COMMANDS[feature]) is None:
        return {"Python": called(1, 1), "two processes": called(cores, 2)}
    one, two = commanded(words, 1, 1), commanded(words, cores, 2)
    return {
        "Python": called(1, 1),
        "command": [run.get("cpu") for run in one],
        "two processes": [run.get("cpu") for run in two],
        "the command's memory": [run.get("peak_memory") for run in one],
    }


def main() -> None:
    parser = options(__doc__, list(COMMANDS))
    parser.add_argument("--table-rows", type=int, default=500_000, help="of the larger table")
    args = parser.parse_args()
    bench = Bench("features", args, ["feature", *COLUMNS])
    folders = [bench.scratch / str(rows) for rows in (args.table_rows // 10, args.table_rows)]
    for folder in folders:
        bench.dtn("calls.prepare", 1, folder=folder, rows=int(folder.name))
    for feature in args.rows:
        found = measure(bench, feature, folders)
        cells = [
            ", ".join(figure(value, unit) for value in found.get(name, [])) for name, unit in COLUMNS.items()
        ]
        print("| " + " | ".join([feature, *cells]) + " |", flush=True)
        bench.record["rows"].append({"feature": feature, **found})
        bench.save()


if __name__ == "__main__":
    main()
