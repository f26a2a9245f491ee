"""`dtn anomalies`: the slices or entries that a model explains worst."""

from typing import Annotated

import typer

from dtn.api.models import load
from dtn.cli import reading
from dtn.cli.data import read_like_fit
from dtn.cli.keys import ModelFile
from dtn.cli.output import Json, print_json, print_table
from dtn.errors import unknown
from dtn.parallel.launch import world


@reading.with_options
def command(
    model: ModelFile,
    data: reading.Data,
    mode: Annotated[str | None, typer.Option(help="List this mode's slices. Without it, entries.")] = None,
    by: Annotated[str, typer.Option(help="The residual to rank by: absolute or relative.")] = "absolute",
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 10,
    as_json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """List the slices or entries that the model explains worst. DATA is read as the fit's was."""
    from dtn.analysis.anomalies import FIELDS, MEASURES

    loaded = load(model, world())
    modes = loaded.modes if mode is None else [loaded.modes[loaded.factorization.mode_number(mode)]]
    if by not in MEASURES:  # before a long read
        raise unknown("residual", by, MEASURES)
    worst = loaded.anomalies(read_like_fit(read, data, loaded.factorization), mode, top, by=by)
    if as_json:
        print_json(worst)
    else:
        print_table(
            [*modes, *FIELDS], [[*row.key.values(), *(row[name] for name in FIELDS)] for row in worst]
        )
