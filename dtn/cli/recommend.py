"""`dtn recommend`: the labels of one mode with the largest values."""

from pathlib import Path
from typing import Annotated

import typer

from dtn.api.models import load
from dtn.cli import reading
from dtn.cli.keys import ModelFile, parse_key
from dtn.cli.output import Json, print_json, print_table
from dtn.errors import InputError, flag
from dtn.parallel.launch import world


@reading.with_options
def command(
    model: ModelFile,
    mode: Annotated[str, typer.Option(help="The mode whose labels are listed.")],
    query: Annotated[list[str] | None, typer.Argument(metavar="MODE=LABEL...", help="For whom.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 10,
    seen: Annotated[
        list[Path] | None, typer.Option(help="Leave out the labels that this data has with the query's.")
    ] = None,
    as_json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """List the labels of one mode with the largest values, averaged over the modes not named.

    The options from --modes on are for the --seen data, which is otherwise read as the fit's was.
    """
    if read.given and not seen:
        raise InputError(f"{flag(next(iter(read.given)))} applies only to the data of --seen")
    loaded, key, tensor = load(model, world()), parse_key(query or []), None
    modes = [loaded.factorization.mode_number(name) for name in (*key, mode)]
    if seen:
        from dtn.cli.data import read_like_fit

        loaded.recommend(key, mode, 1)  # refuse a bad query before a long read
        # A softmax model is averaged over the query's own labels in the other modes, so it needs them too.
        wanted = range(len(loaded.modes)) if loaded.factorization.objective.target else modes
        tensor = read_like_fit(read, seen, loaded.factorization, wanted)
    found = loaded.recommend(key, mode, top, seen=tensor)
    if as_json:
        print_json([{"key": labels, "score": score} for labels, score in found])
    else:
        print_table(
            [loaded.modes[modes[-1]], "value"], [[*labels.values(), score] for labels, score in found]
        )
