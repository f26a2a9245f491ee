"""Reading text and tables, against SPLATT and pandas.

text       .tns files, against the time that SPLATT reports for its own reading
processes  the same on two processes, against one core
tables     a labelled event log as CSV and Parquet, against pandas' best reader and a group-by
"""

import re
from functools import partial
from pathlib import Path

from harness import Bench, Result, figure, list_of, options

ROWS = ("text", "processes", "tables")
TABLE_OPTIONS = {"modes": ["user", "item", "day"], "value": "amount"}


def splatt_reading(bench: Bench, path: Path, cores: int) -> Result:
    words = [bench.args.splatt.resolve(), "cpd", path, "--rank", 2, "--iters", 1, "--threads", cores]
    result = bench.command([*words, "--csf", "one", "--nowrite", "--verbose"], cores)
    return result and {"seconds": float(re.findall(r"IO +(\S+)s", result["stdout"])[-1])}


def text(bench: Bench, path: Path) -> None:
    for cores in bench.args.cores:
        ours, theirs = bench.dtn("readers.ours", cores, path=path), {}
        if bench.given("splatt"):
            theirs = bench.once(
                ["splatt read", path, cores], partial(splatt_reading, bench, path, cores), peer=True
            )
        notes = ours and f"{figure(ours['wall'], 's')} with start-up; {figure(ours['peak_memory'], 'MB')}"
        bench.row(
            f"read {path.name}", cores, ours.get("seconds"), "SPLATT", theirs.get("seconds"), notes or ""
        )


def processes(bench: Bench, path: Path) -> None:
    one, two = (bench.dtn("readers.ours", count, count, path=path).get("seconds") for count in (1, 2))
    bench.row(f"read {path.name} on two processes", 2, two, "dtn on one core", one)


def table(bench: Bench, rows: int, suffix: str) -> None:
    path = bench.scratch / f"events{rows}.{suffix}"
    bench.dtn("readers.write_events", 1, path=path, rows=rows)
    for cores in bench.args.cores:
        ours = bench.dtn("readers.ours", cores, path=path, **TABLE_OPTIONS)
        engines = ("c", "pyarrow") if suffix == "csv" else ("pyarrow",)
        runs = [run for e in engines if (run := bench.peer("readers.pandas", cores, path=path, engine=e))]
        theirs = min(runs, key=lambda run: run["seconds"], default={})
        if ours and theirs and (ours["nnz"], ours["sum"]) != (theirs["nnz"], theirs["sum"]):
            bench.remark(f"dtn and pandas disagree on {path.name}: {ours} and {theirs}")
        case = f"read {rows:,} rows of {suffix}"
        bench.row(case, cores, ours.get("seconds"), "pandas", theirs.get("seconds"))
        bench.row(
            "its memory", cores, ours.get("peak_memory"), "pandas", theirs.get("peak_memory"), unit="MB"
        )
    path.unlink(missing_ok=True)


def main() -> None:
    parser = options(__doc__, ROWS)
    parser.add_argument("--tensors", type=list_of(str), default=["trigrams", "docwords"])
    parser.add_argument("--table-rows", type=list_of(int), default=[10**6, 10**7])
    parser.add_argument("--table-formats", type=list_of(str), default=["csv", "parquet"])
    bench = Bench("reading", parser.parse_args())
    for name, measure in (("text", text), ("processes", processes)):
        for tensor in bench.args.tensors if name in bench.args.rows else ():
            measure(bench, bench.args.data / f"{tensor}.tns")
    for rows in bench.args.table_rows if "tables" in bench.args.rows else ():
        for suffix in bench.args.table_formats:
            table(bench, rows, suffix)


if __name__ == "__main__":
    main()
