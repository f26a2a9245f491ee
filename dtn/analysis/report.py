"""One HTML page on a run and its model. It has no scripts, and loads nothing."""

import io
import re
import warnings
from typing import Any

from dtn.analysis import plots
from dtn.analysis.components import Component, Loading, components
from dtn.analysis.facts import facts_table, markup
from dtn.analysis.ranking import require_count
from dtn.networks.factorization import Factorization
from dtn.storage.atomic import PathLike, check_output, replacing

# `dtn report` knows an earlier report by these lines.
OPENING = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""

_STYLE = f"""
body {{ font: 14px/1.4 system-ui, sans-serif; color: #1d2530; background: #fff; max-width: 1150px;
        margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }}
h1 {{ font-size: 24px; margin: 0 0 8px }}
h2 {{ font-size: 17px; margin: 20px 0 6px }}
h3 {{ font-size: 15px; margin: 0 }}
h4 {{ font-size: 13px; margin: 6px 0 2px }}
small, p {{ color: #5b6676; font-weight: normal }}
p {{ margin: 4px 0 10px }}
table {{ border-collapse: collapse }}
svg {{ max-width: 100%; height: auto }}
section {{ border-top: 1px solid #d9dee6; padding: 10px 0; break-inside: avoid }}
.facts th {{ padding-right: 18px; white-space: nowrap; vertical-align: top;
             color: #5b6676; font-weight: normal }}
.row {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(250px, 1fr)); gap: 0 32px }}
.top {{ width: 100%; table-layout: fixed; font-size: 12.5px; line-height: 1.3 }}
.top td {{ padding: 0 6px 0 0 }}
.top td:last-child {{ width: 48px; text-align: right; font-variant-numeric: tabular-nums }}
.top div {{ height: 9px; background: {plots.BLUE} }}
.top .negative {{ background: {plots.ORANGE} }}
"""


def _svg(figure: plots.Plot) -> str:
    from matplotlib import rc_context

    # Text stays text, and the browser draws it, so a letter that Matplotlib's font lacks is no fault.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "dtn"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing := io.StringIO(), format="svg", metadata=unsigned)
    # Inside HTML, a drawing needs no prologue and no namespaces.
    return re.sub(r' xmlns(:\w+)?="[^"]*"', "", "<svg" + drawing.getvalue().partition("<svg")[2], count=2)


def _loading(loading: Loading) -> str:
    note = (
        ""
        if loading.singular_value is None
        else f" <small>singular value {loading.singular_value:.4g}</small>"
    )
    rows = [
        f'<tr><td>{markup(label)}</td><td><div class="{"negative" if value < 0 else "positive"}" '
        f'style="width:{abs(value / loading.values[0]):.1%}"></div></td><td>{value:.3f}</td></tr>'
        for label, value in zip(loading.labels, loading.values, strict=True)
    ]
    mode = markup(loading.mode)
    top = f'<div><h4>{mode}{note}</h4><table class="top">{"".join(rows)}</table></div>'
    if loading.line is None:
        return top
    return f"{top}<div><h4>{mode} <small>in order</small></h4>{_svg(plots.course(loading.line))}</div>"


def _component(component: Component) -> str:
    note = "" if component.weight is None else f" <small>weight {component.weight:.4g}</small>"
    loadings = "".join(map(_loading, component.loadings))
    return f'<section><h3>Component {component.number}{note}</h3><div class="row">{loadings}</div></section>'


def _page(model: Factorization, rank: Any, title: str, shown: list[Component], more: bool) -> str:
    run = f"<div><h2>Run</h2>{facts_table(model, rank)}</div>"
    if plots.evaluated_sweeps(model.run):
        run += f"<div><h2>Convergence</h2>{_svg(plots.convergence(model.run))}</div>"
    if model.run and model.run.get("seconds"):
        run += f"<div><h2>Time by phase</h2>{_svg(plots.phases(model.run))}</div>"
    guide = "Each mode's vector has length 1; its largest entries are listed."
    if model.kind not in ("cp", "pitf"):
        guide += (
            " Component k is, in each mode separately, the model's k-th singular vector:"
            " the vectors in one row need not belong together."
        )
    if more:
        guide += f" Only the first {len(shown)} components are shown."
    return f"""{OPENING}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{markup(title)}</title><style>{_STYLE}</style></head>
<body><h1>{markup(title)}</h1><div class="row">{run}</div>
<h2>Components</h2><p>{guide}</p>
{"".join(map(_component, shown))}
</body></html>
"""


def write_report(model: Factorization, rank: Any, path: PathLike, title: str, most: int, top: int) -> None:
    """Show at most `most` components, each with `top` labels a mode. Every process makes this call."""
    require_count(most, "components")
    check_output(path, (), model.group)
    found = components(model, slice(most + 1), top)
    with model.group.agreed():
        if model.group.process == 0:
            page = _page(model, rank, title, found[:most], len(found) > most)
            with replacing(path) as temporary:
                temporary.write_text(page, encoding="utf-8")
