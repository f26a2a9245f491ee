"""`dtn evaluate`: how well a model ranks or predicts held-out data, beside a baseline."""

from pathlib import Path
from typing import Annotated

import typer

from dtn.api.models import load
from dtn.cli import reading
from dtn.cli.data import read_like_fit
from dtn.cli.keys import ModelFile
from dtn.cli.output import Json, print_json, print_table
from dtn.parallel.launch import world

_MODE_HELP = "The mode whose labels are ranked. Default: a softmax model's target; else values are scored."
_SEEN_HELP = "The training data. Its labels are left out of each ranking, and it gives the baseline."


@reading.with_options
def command(
    model: ModelFile,
    data: reading.Data,
    mode: Annotated[str | None, typer.Option(help=_MODE_HELP)] = None,
    top: Annotated[int, typer.Option(min=1, help="The length of the list that is scored.")] = 10,
    seen: Annotated[list[Path] | None, typer.Option(help=_SEEN_HELP)] = None,
    as_json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """Score a model on held-out DATA, beside a baseline.

    DATA and --seen are read as the fit's data was. To average over a mode, leave it out of --modes.
    """
    from dtn.analysis.evaluation import ranked_mode

    loaded = load(model, world())
    ranked = ranked_mode(loaded.factorization, mode) is not None  # refuse a bad mode before a long read
    held, earlier = read_like_fit(read, data, loaded.factorization), None
    if seen:
        if len(held.modes) < len(loaded.modes):  # the modes to average over are still wanted here
            read = reading.Reader({name: value for name, value in read.given.items() if name != "modes"})
        earlier = read_like_fit(read, seen, loaded.factorization, range(len(loaded.modes)) if ranked else ())
    found = loaded.evaluate(held, mode, top, seen=earlier)
    if as_json:
        print_json(found)
        return
    rows = [
        [name if name in ("mrr", "rmse") else f"{name}@{top}", found[name], baseline]
        for name, baseline in found.baseline.items()
    ]
    print_table(["metric", "model", "popularity" if ranked else "offsets alone"], rows)
    print(f"Scored {found.entries:,} entries" + (f" in {found.queries:,} queries." if ranked else "."))
    if found.skipped:
        print(f"Skipped {found.skipped:,} with a label that the model does not know.")
    if not seen:
        print("The baseline comes from the held-out data itself, which flatters it; --seen gives a fair one.")
