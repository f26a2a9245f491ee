"""Matplotlib figures of a run and of a model's components. Labels are drawn as text, never as mathematics."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from dtn.analysis.components import Component, Line, Loading
from dtn.analysis.facts import printable
from dtn.arrays import Array
from dtn.errors import InputError

try:
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError:
    raise InputError("plots need Matplotlib: install dtn with its `plot` extra") from None

BLUE, PALE, ORANGE = "#2f6db5", "#a9c4e4", "#d9762b"
_AS_TEXT = {"parse_math": False, "usetex": False}
_MOST_IN_LEGEND = 10
_MAIN_PHASES = ("compile", "read", "prepare", "start", "sweeps", "finish")


class Plot(Figure):
    """A figure that shows in a notebook, though pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def _panels(width: float, height: float, count: int = 1) -> tuple[Plot, Any]:
    figure = Plot(figsize=(width * count, height), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, panels


def evaluated_sweeps(run: Mapping[str, Any] | None) -> list[Any]:
    return [entry for entry in (run or {}).get("history") or () if entry.get("fit") is not None]


def convergence(run: Mapping[str, Any] | None) -> Plot:
    """The fit after each sweep at which it was evaluated."""
    if not (history := evaluated_sweeps(run)):
        raise InputError("the model has no sweeps to plot")
    figure, (panel,) = _panels(4.2, 2.3)
    panel.plot([entry["sweep"] for entry in history], [entry["fit"] for entry in history], color=PALE)
    for name, colour, sampled in (("exact sweep", BLUE, False), ("sampled sweep", ORANGE, True)):
        if points := [(e["sweep"], e["fit"]) for e in history if bool(e.get("samples")) == sampled]:
            panel.plot(*zip(*points, strict=True), ".", color=colour, label=name)
    panel.set(xlabel="sweep", ylabel="fit")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.legend(frameon=False, loc="lower right", fontsize=8)
    return figure


def phases(run: Mapping[str, Any] | None) -> Plot:
    """Seconds by phase. The finer phases, which are parts of the main ones, are pale."""
    if not (seconds := (run or {}).get("seconds")):
        raise InputError("the model has no timings to plot")
    names = [name for name in _MAIN_PHASES if name in seconds]
    names += sorted(set(seconds) - set(names), key=lambda name: (-seconds[name], name))
    figure, (panel,) = _panels(4.2, max(2.3, 0.2 * len(names)))
    colours = [BLUE if name in _MAIN_PHASES else PALE for name in names]
    bars = panel.barh(range(len(names)), [seconds[name] for name in names], color=colours)
    panel.bar_label(bars, fmt="{:.3f}", padding=3, fontsize=8)
    panel.set_yticks(range(len(names)), [printable(name) for name in names], **_AS_TEXT)
    panel.invert_yaxis()
    panel.margins(x=0.15)
    panel.set_xlabel("seconds")
    return figure


def _share_panel() -> tuple[Plot, Any]:
    figure, (panel,) = _panels(4.2, 2.6)
    panel.set_xlabel("component")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, panel


def shares(terms: Array, values: Array) -> Plot:
    """A bar for the share of each of these terms."""
    figure, panel = _share_panel()
    panel.bar(terms, values, color=[BLUE if value >= 0 else ORANGE for value in values])
    return figure


def shares_by_mode(by_mode: Mapping[str, Array]) -> Plot:
    """A line for each mode, through the shares of its singular vectors."""
    figure, panel = _share_panel()
    lines = [panel.plot(values, marker=".")[0] for values in by_mode.values()]
    least = min(values.min(initial=0.1) for values in by_mode.values())
    panel.set(yscale="log", ylim=(least / 2, 1.5))
    panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    panel.yaxis.set_minor_formatter("")
    if len(lines) <= _MOST_IN_LEGEND:
        legend = panel.legend(lines, [printable(mode, 20) for mode in by_mode], frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set(**_AS_TEXT)
    return figure


def overlap(terms: Array, cosines: Array) -> Plot:
    """The cosine of each two of these terms, as a square of colours. The diagonal is blank."""
    figure, (panel,) = _panels(4.2, 2.6)
    colours = LinearSegmentedColormap.from_list("overlap", [ORANGE, "#f4f6f9", BLUE])
    places = range(len(terms))
    others = np.ma.masked_where(np.eye(len(terms), dtype=bool), cosines)
    cells = panel.pcolormesh(places, places, others, cmap=colours, vmin=-1, vmax=1)
    ticks = places[:: 1 + len(terms) // 9]
    panel.set(xticks=ticks, xticklabels=terms[ticks], yticks=ticks, yticklabels=terms[ticks])
    panel.set(xlabel="component", aspect="equal")
    panel.invert_yaxis()
    scale = figure.colorbar(cells, ticks=[-1, 0, 1], boundaries=np.linspace(-1, 1, 22), label="cosine")
    scale.ax.tick_params(labelsize=8)
    return figure


def _draw_line(panel: Any, line: Line) -> None:
    panel.axhline(0, color="0.8", linewidth=0.8)
    panel.plot(line.positions, line.values, color=BLUE, linewidth=1.2, marker="." * (len(line.values) <= 40))
    labels = [printable(label, 20) for label in line.ticks.values()]
    step = 1 if max(map(len, labels)) <= 7 else len(labels) - 1  # long labels leave room for the ends only
    panel.set_xticks(list(line.ticks)[::step], labels[::step], **_AS_TEXT)
    if step > 1:
        for label, side in zip(panel.get_xticklabels(), ("left", "right"), strict=True):
            label.set_horizontalalignment(side)


def _draw_bars(panel: Any, loading: Loading) -> None:
    places = range(len(loading.values))
    panel.barh(places, loading.values, color=[BLUE if value >= 0 else ORANGE for value in loading.values])
    panel.set_yticks(places, [printable(label, 28) for label in loading.labels], **_AS_TEXT)
    panel.invert_yaxis()


def course(line: Line) -> Plot:
    """A component along one ordered mode."""
    figure, (panel,) = _panels(3.2, 1.4)
    _draw_line(panel, line)
    return figure


def component(shown: Component) -> Plot:
    """A panel for each mode: a line if it is ordered, and otherwise its top labels."""
    figure, panels = _panels(3.6, 2.8, len(shown.loadings))
    for panel, loading in zip(panels, shown.loadings, strict=True):
        _draw_line(panel, loading.line) if loading.line else _draw_bars(panel, loading)
        panel.set_title(printable(loading.mode, 40), fontsize=10, **_AS_TEXT)
    figure.suptitle(
        printable(shown.name, 60) + ("" if shown.weight is None else f", weight {shown.weight:.4g}"),
        **_AS_TEXT,
    )
    return figure
