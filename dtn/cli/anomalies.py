"""`dtn anomalies`: the slices or entries that stand out."""

from typing import Annotated

import typer

from dtn.api.models import load
from dtn.cli import reading
from dtn.cli.data import read_like_fit
from dtn.cli.keys import ModelFile
from dtn.cli.output import Json, print_json, print_table
from dtn.parallel.launch import world

_BY_HELP = (
    "The absolute or relative residual, a slice's isolation from the others, or both. "
    "Default: both for slices, absolute for entries."
)


@reading.with_options
def command(
    model: ModelFile,
    data: reading.Data,
    mode: Annotated[str | None, typer.Option(help="List this mode's slices. Without it, entries.")] = None,
    by: Annotated[str | None, typer.Option(help=_BY_HELP)] = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 10,
    as_json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """List the slices or entries that stand out. DATA is read as the fit's was."""
    from dtn.analysis import odd_entries, odd_slices
    from dtn.analysis.anomalies import checked_measure

    loaded = load(model, world())
    # The mode and the measure are checked before a long read.
    modes = loaded.modes if mode is None else [loaded.modes[loaded.factorization.mode_number(mode)]]
    by = checked_measure(by, of_slices=mode is not None)
    worst = loaded.anomalies(read_like_fit(read, data, loaded.factorization), mode, top, by=by)
    if as_json:
        print_json(worst)
        return
    fields = odd_entries.FIELDS if mode is None else odd_slices.fields(by)
    columns = (*fields, "score") if by == "both" else fields
    print_table([*modes, *columns], [[*row.key.values(), *(row[name] for name in columns)] for row in worst])
