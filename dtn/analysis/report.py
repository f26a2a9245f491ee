"""One HTML page on a model and its run. It has no scripts, and loads nothing."""

import io
import re
import warnings
from typing import Any

from dtn.analysis import plots
from dtn.analysis.components import Component, Loading, components, has_terms, offsets
from dtn.analysis.facts import facts, facts_table, markup
from dtn.analysis.result import Explained, Result, Terms, result_of
from dtn.arrays import Array
from dtn.errors import require_count
from dtn.networks.explained import HARDLY_EXPLAINED
from dtn.networks.factorization import Factorization
from dtn.storage.atomic import PathLike, check_output, replacing

# `dtn report` knows an earlier report by these lines.
OPENING = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""

CANCELLING = 1.5  # ‖weights‖ / ‖model‖, over which the components are said to cancel
MOST_PLOTTED = 100  # components, in the figures that compare them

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
.offsets .row {{ grid-template-columns: repeat(auto-fill, minmax(330px, 1fr)) }}
svg {{ max-width: 100%; height: auto }}
section {{ border-top: 1px solid #d9dee6; padding: 10px 0; break-inside: avoid }}
.facts th {{ padding-right: 18px; white-space: nowrap; vertical-align: top;
             color: #5b6676; font-weight: normal }}
.row {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(250px, 1fr)); gap: 0 32px }}
.lead {{ font-size: 16px; color: inherit }}
strong {{ color: {plots.ORANGE} }}
.explained {{ width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }}
.explained th {{ color: #5b6676; font-weight: normal; white-space: nowrap }}
.explained th, .explained td {{ padding: 6px 0 6px 10px; text-align: right }}
.explained tr > :nth-child(-n+2) {{ padding: 6px 10px 6px 0; text-align: left }}
.spread div {{ display: flex; align-items: flex-end; gap: 1px; height: 38px;
               border-bottom: 1px solid #d9dee6 }}
.spread span {{ flex: 1; background: {plots.BLUE} }}
.top {{ display: grid; grid-template-columns: fit-content(60%) 1fr auto; align-items: center;
        font-size: 12.5px; line-height: 1.3 }}
.top tbody, .top tr {{ display: contents }}
.top td {{ padding: 0 8px 0 0; min-width: 36px }}
.top td:last-child {{ white-space: nowrap; text-align: right; font-variant-numeric: tabular-nums }}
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


def _panel(heading: str, figure: str, caption: str = "") -> str:
    return f"<div><h2>{heading}</h2>{figure}<p>{caption}</p></div>"


def _shares_and_overlap(terms: Terms) -> str:
    first_few = slice(MOST_PLOTTED)
    numbers, shares = terms.numbers[first_few], terms.shares[first_few]
    cosines = terms.cosines[first_few, first_few]
    caption = "The shares add up to the whole model" + (", less its offsets." if terms.has_offsets else ".")
    panels = _panel("Share of each component", _svg(plots.shares(numbers, shares)), caption)
    if len(terms.numbers) < 2:
        return panels
    first, second, cosine = terms.closest_pair()
    caption = f"Components {first} and {second} overlap most, with a cosine of {cosine:.2f}."
    if terms.excess > CANCELLING:
        caption += (
            f" <strong>The weights have {terms.excess:.1f} times the norm of the model, so components "
            "cancel each other, and none can be read alone.</strong>"
        )
    return panels + _panel("Overlap between components", _svg(plots.overlap(numbers, cosines)), caption)


def _shares_by_mode(by_mode: dict[str, Array]) -> str:
    figure = _svg(plots.shares_by_mode({mode: shares[:MOST_PLOTTED] for mode, shares in by_mode.items()}))
    caption = "In each mode the shares add up to the whole model, and the components do not overlap."
    return _panel("Share of each component", figure, caption)


def _explained(modes: list[Explained]) -> str:
    def row(mode: Explained) -> str:
        bars = "".join(f'<span style="height:{height:.0%}"></span>' for height in mode.histogram)
        cells = (
            f'<td class="spread"><div>{bars}</div></td><td>{mode.median:.0%}</td><td>{mode.hardly:.0%}</td>'
        )
        return f"<tr><td>{markup(mode.name)}</td>{cells}</tr>"

    header = f"<th>mode</th><th>slices, 0 to 100%</th><th>median</th><th>under {HARDLY_EXPLAINED:.0%}</th>"
    table = f'<table class="explained"><tr>{header}</tr>{"".join(map(row, modes))}</table>'
    caption = (
        "The share of each slice's sum of squares that the model explains. "
        "Where it is low, the model says little about that label or its neighbours."
    )
    return _panel("How well the slices are explained", table, caption)


def _loading(loading: Loading, digits: str) -> str:
    size = loading.singular_value
    note = "" if size is None else f" <small>singular value {size:.4g}</small>"
    rows = [
        f'<tr><td>{markup(label)}</td><td><div class="{"negative" if value < 0 else "positive"}" '
        f'style="width:{abs(value / loading.values[0]):.1%}"></div></td><td>{value:{digits}}</td></tr>'
        for label, value in zip(loading.labels, loading.values, strict=True)
    ]
    mode = markup(loading.mode)
    top = f'<div><h4>{mode}{note}</h4><table class="top">{"".join(rows)}</table></div>'
    if loading.line is None:
        return top
    return f"{top}<div><h4>{mode} <small>in order</small></h4>{_svg(plots.course(loading.line))}</div>"


def _component(component: Component, share: float | None) -> str:
    if component.is_offset:
        note = "in the data's units, less their mean"
    else:
        note = "" if share is None else f"{share:.1%} of the model, weight {component.weight:.4g}"
    digits = "+#.3g" if component.is_offset else ".3f"
    loadings = "".join(_loading(loading, digits) for loading in component.loadings)
    heading = f"<h3>{markup(component.name)} <small>{note}</small></h3>"
    kind = "offsets" if component.is_offset else "component"
    return f'<section class="{kind}">{heading}<div class="row">{loadings}</div></section>'


def _guide(model: Factorization, shown: int, count: int) -> str:
    guide = "Each mode's vector has length 1; its largest entries are listed."
    if not has_terms(model):
        guide += (
            " Component k is, in each mode separately, the model's k-th singular vector:"
            " the vectors in one row need not belong together."
        )
        if model.objective.offsets:
            guide += " The model's offsets are mixed into them, most of all into the first."
    return guide + f" Only the first {shown} of {count} components are shown." * (count > shown)


def _run(model: Factorization, rank: Any) -> str:
    panels = _panel("Run", facts_table(model, rank))
    if plots.evaluated_sweeps(model.run):
        panels += _panel("Convergence", _svg(plots.convergence(model.run)))
    if model.run and model.run.get("seconds"):
        panels += _panel("Time by phase", _svg(plots.phases(model.run)))
    return panels


def _page(
    model: Factorization, rank: Any, title: str, result: Result, shown: list[Component], most: int
) -> str:
    known = facts(model, rank)
    lead = f"{known['Model']} · {known['Modes']}" + (f" · fit {known['Fit']}" if "Fit" in known else "")
    if result.terms is None:
        panels, shares = _shares_by_mode(result.shares_by_mode), {}
        count = max(map(len, result.shares_by_mode.values()))
    else:
        panels = _shares_and_overlap(result.terms)
        shares = dict(zip(result.terms.numbers.tolist(), result.terms.shares.tolist(), strict=True))
        count = len(shares)
    if result.explained:
        panels += _explained(result.explained)
    return f"""{OPENING}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{markup(title)}</title><style>{_STYLE}</style></head>
<body><h1>{markup(title)}</h1><p class="lead">{markup(lead)}</p>
<div class="row">{panels}</div>
<h2>Components</h2><p>{_guide(model, most, count)}</p>
{"".join(_component(component, shares.get(component.number)) for component in shown)}
<section><div class="row">{_run(model, rank)}</div></section>
</body></html>
"""


def write_report(model: Factorization, rank: Any, path: PathLike, title: str, most: int, top: int) -> None:
    """Show at most `most` components, each with `top` labels a mode. Every process makes this call."""
    require_count(most, "components")
    check_output(path, (), model.group)
    result = result_of(model)
    places = slice(most if result.terms is None else result.terms.numbers[:most][-1] + 1)
    shown = [component for component in components(model, places, top) if not component.is_offset]
    shown += offsets(model, top)
    with model.group.agreed():
        if model.group.process == 0:
            page = _page(model, rank, title, result, shown, most)
            with replacing(path) as temporary:
                temporary.write_text(page, encoding="utf-8")
