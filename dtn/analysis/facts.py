"""A model in a few lines, for a notebook, a terminal or the report. Nothing here is collective."""

from html import escape
from typing import Any

from dtn.networks.factorization import Factorization, Record
from dtn.parallel.memory import format_bytes

KINDS = {"cp": "CP", "tucker": "Tucker", "tt": "Tensor train", "tr": "Tensor ring", "pitf": "PITF"}


def printable(text: str, longest: int | None = None) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal or break a page."""
    text = text if longest is None or len(text) <= longest else text[: longest - 1] + "…"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def markup(value: Any) -> str:
    """Any value as HTML that shows it as text."""
    return escape(printable(str(value)))


def facts(model: Factorization, rank: Any) -> dict[str, str]:
    run = model.run or Record()
    found = {
        "Model": f"{KINDS.get(model.kind, model.network.expression)}, rank {rank}",
        "Modes": " × ".join(f"{axis.name} ({axis.size:,})" for axis in model.axes),
    }
    if model.objective.offsets:
        found["Model"] += " with the offsets"
    if model.objective.target:
        found["Values"] = f"logits of a softmax over {model.objective.target}"
    if run.get("nnz") is not None:
        found["Known entries" if model.objective.missing else "Stored entries"] = f"{run['nnz']:,}"
    if run.get("fit") is not None:
        found["Fit"] = f"{run['fit']:.5f}" + ("" if run.get("fit_is_exact", True) else " (an estimate)")
    if run.get("method"):
        found["Method"] = f"{run['method']}, seed {run.get('seed')}"
    if run.get("sweeps") is not None:
        found["Sweeps"] = f"{run['sweeps']} ({str(run.get('stop')).replace('_', ' ')})"
    if run.get("processes"):
        found["Processes"] = f"{run['processes']} (threads in each: {run.get('threads')})"
    if run.get("peak_memory"):
        found["Peak memory"] = f"{format_bytes(run['peak_memory'])} on the largest process"
    return found


def facts_table(model: Factorization, rank: Any) -> str:
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    rows = (row.format(markup(name), markup(text)) for name, text in facts(model, rank).items())
    return f'<table class="facts">{"".join(rows)}</table>'
