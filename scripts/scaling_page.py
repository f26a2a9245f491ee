"""Redraw the figure of docs/scaling.md, and rewrite its tables, from docs/images/scaling.jsonl.

That file collects the lines that benchmarks/scale_out.py and scale_out_dense.py print. A later line
replaces an earlier one for the same job and number of processes.
"""

import json
import math
import re
from collections import defaultdict
from pathlib import Path

from dtn.analysis.plots import Plot

DOCS = Path(__file__).parents[1] / "docs"
METHODS = {"als": "exact", "leverage": "sampled"}
MODELS = {"cp": "", "tucker": " Tucker", "tt": " train", "tr": " ring"}
JOBS = {"cp": "dense CP", "tucker": "dense Tucker", "bound": "Tucker to a bound", "search": "search"}
PACKETS = 6_900_000_000  # nonzeros


def series(rows):
    """({job: {processes: row}} for strong scaling, the same for weak scaling)."""
    strong, weak = defaultdict(dict), defaultdict(dict)
    for row in rows:
        if row["table"] == "dense":
            strong[JOBS[row["job"]]][row["processes"]] = row
        elif row["table"] == "fit":
            strong[f"{row['tensor']}, whole fit"][row["processes"]] = row
        elif row["table"] in ("sweeps", "weak"):
            what = METHODS[row["method"]] + MODELS[row["model"]]
            (weak if row["table"] == "weak" else strong)[f"{row['tensor']}, {what}"][row["processes"]] = row
    return strong, weak


def gains(runs):
    return {count: runs[1]["seconds"] / runs[count]["seconds"] for count in sorted(runs)}


def draw(panel, jobs, ideal, title, quantity):
    counts = sorted({count for runs in jobs.values() for count in runs})
    panel.plot(counts, [ideal(count) for count in counts], "--", color="grey", label="ideal")
    for job, runs in jobs.items():
        if len(runs) > 2:  # two points make no curve, and the table has them
            panel.plot(*zip(*gains(runs).items(), strict=True), marker="o", label=job)
    panel.set_xscale("log", base=2)
    panel.set_xticks(counts, map(str, counts))
    panel.set(title=title, xlabel="simulated processes", ylabel=quantity)
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, fontsize=9)


def figure(strong, weak):
    plot = Plot(figsize=(11, 4.4), layout="constrained")
    left, right = plot.subplots(1, 2)
    draw(left, strong, float, "Strong scaling: the same job", "speed-up over one process")
    left.set_yscale("log", base=2)
    left.yaxis.set_major_formatter("{x:g}")
    draw(right, weak, lambda _: 1, "Weak scaling: 250,000 nonzeros a process", "efficiency")
    right.set_ylim(0, None)
    return plot


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def times_table(jobs, quantity, form):
    def cells(job, run, gain):
        amounts = f"{1e3 * run['seconds']:,.0f}", format(gain, form), f"{run['bytes'] / 1e6:.1f}"
        return job, run["processes"], *amounts, round(run["calls"])

    rows = [cells(job, runs[n], gain) for job, runs in jobs.items() for n, gain in gains(runs).items()]
    return table(["job", "processes", "ms", quantity, "MB received", "calls"], rows)


def slowing(runs):
    """The power of the number of processes by which a weak study's time grows, once it has several."""
    few, many = sorted(runs)[1], max(runs)
    return max(0, math.log(runs[many]["seconds"] / runs[few]["seconds"], many / few))


def projection_table(strong, weak):
    rows, power = [], max(map(slowing, weak.values()))
    for method in METHODS.values():
        for count, run in sorted(strong[f"source, {method}"].items()):
            if count in (16, 64):
                times = PACKETS / run["nnz"]
                seconds = f"{run['seconds']:.2g} to {run['seconds'] * times**power:.2g}"
                rows.append(
                    [method, f"{round(count * times, -2):,.0f}", f"{run['nnz'] / count / 1e6:.1f}", seconds]
                )
    return table(["sweep", "processes", "million nonzeros a process", "seconds a sweep"], rows)


def main():
    strong, weak = series(map(json.loads, (DOCS / "images" / "scaling.jsonl").read_text().splitlines()))
    figure(strong, weak).savefig(DOCS / "images" / "scaling.png", dpi=110)
    tables = {
        "strong": times_table(strong, "speed-up", ".1f"),
        "weak": times_table(weak, "efficiency", ".0%"),
        "projection": projection_table(strong, weak),
    }
    page = DOCS / "scaling.md"
    pattern = r"(<!-- table: (\w+) -->\n)(\|.*\n)*"
    page.write_text(
        re.sub(pattern, lambda found: found[1] + tables[found[2]], page.read_text("utf-8")), "utf-8"
    )


if __name__ == "__main__":
    main()
