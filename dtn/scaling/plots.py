"""A study's figure: speed-up, efficiency, and time by phase. Oversubscribed runs are named, and not drawn."""

from pathlib import Path

from dtn.analysis.plots import BLUE, Plot
from dtn.scaling.results import PHASES, Series, description
from dtn.storage.atomic import replacing


def draw(series: Series, path: Path) -> None:
    rows, weak = [row for row in series.rows if row["seconds"]], series.study["weak"]
    figure = Plot(figsize=(13, 4.4), layout="constrained")
    speedup, efficiency, phases = figure.subplots(1, 3)
    counts = [row["processes"] for row in rows]
    for panel, key, ideal in ((speedup, "speedup", counts), (efficiency, "efficiency", [1] * len(rows))):
        below = [row[key] * (1 - row["seconds"] / row["most"]) for row in rows]
        above = [row[key] * (row["seconds"] / row["least"] - 1) for row in rows]
        panel.plot(counts, ideal, "--", color="grey", label="ideal")
        style = {"marker": "o", "capsize": 3, "color": BLUE, "label": "median, with least and most"}
        panel.errorbar(counts, [row[key] for row in rows], [below, above], **style)
        panel.set_xscale("log", base=2)
        panel.set_xticks(counts, map(str, counts))
    speedup.set_yscale("log", base=2)
    speedup.yaxis.set_major_formatter("{x:g}")
    speedup.set_ylabel("scaled speed-up" if weak else "speed-up")
    efficiency.set_ylabel("efficiency")
    efficiency.set_ylim(0, max(1.1, efficiency.get_ylim()[1]))
    efficiency.legend(frameon=False, loc="lower left")
    bottoms = [0.0] * len(rows)
    for number, name in enumerate(PHASES):
        if any(heights := [row[f"{name}_seconds"] for row in rows]):
            phases.bar(list(map(str, counts)), heights, bottom=bottoms, label=name, color=f"C{number}")
            bottoms = [low + height for low, height in zip(bottoms, heights, strict=True)]
    phases.set_ylabel("seconds of a run, mean over processes")
    phases.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    for panel in (speedup, efficiency, phases):
        panel.set_xlabel("processes")
        panel.spines[["top", "right"]].set_visible(False)
    title = f"{'Weak' if weak else 'Strong'} scaling: {description(series.study)}"
    if crowded := [str(row["processes"]) for row in series.rows if row["oversubscribed"]]:
        title += f"\nNot shown, since they had more processes than cores: {', '.join(crowded)} processes"
    figure.suptitle(title, parse_math=False, fontsize=11)
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:], dpi=150)
