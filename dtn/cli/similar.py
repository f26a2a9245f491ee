"""`dtn similar`: the nearest slices or fibers of one entity or of all, or their embeddings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from dtn.api.labelled import binned
from dtn.api.models import load
from dtn.cli import reading
from dtn.cli.data import read_like_fit
from dtn.cli.keys import ModelFile, parse_key
from dtn.cli.output import Json, print_json, print_table
from dtn.errors import InputError, flag
from dtn.parallel.launch import world
from dtn.similarity import tables
from dtn.similarity.measures import MEASURES, default_measure, measure_named
from dtn.similarity.neighbours import neighbours
from dtn.tensors.lookup import key_positions

_MEASURE_HELP = (
    f"One of {', '.join(MEASURES)}. Default: cosine, or pearson after a fit with --missing or a softmax."
)
_DATA_HELP = "Rank the model's shortlist by the scores in this data, which is read as the fit's was."


@reading.with_options
def command(
    model: ModelFile,
    query: Annotated[
        list[str],
        typer.Argument(
            metavar="MODE=LABEL...", help="The entity; with --all or --embeddings, just its modes."
        ),
    ],
    top: Annotated[int, typer.Option(min=1, help="How many neighbours to list.")] = 10,
    measure: Annotated[str | None, typer.Option(help=_MEASURE_HELP)] = None,
    same: Annotated[str, typer.Option(help="Modes in which a neighbour must have the query's label.")] = "",
    every: Annotated[bool, typer.Option("--all", help="Write a table of every entity's neighbours.")] = False,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Write a table of every entity's embedding.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="That table: .csv, .tsv or .parquet. Default: print CSV."),
    ] = None,
    data: Annotated[list[Path] | None, typer.Option("--data", metavar="DATA", help=_DATA_HELP)] = None,
    shortlist: Annotated[
        int | None,
        typer.Option(min=1, help="With --data: candidates for each query. Default: all, if cheap."),
    ] = None,
    as_json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """List the slices or fibers that are most like the one with these labels."""
    if every + embeddings + as_json > 1:
        raise InputError("give only one of --all, --embeddings and --json")
    if output and not (every or embeddings):
        raise InputError("--output is for --all and --embeddings")
    if (same or data) and embeddings:
        raise InputError(f"--{'same' if same else 'data'} does not apply to --embeddings")
    if (shortlist or read.given) and not data:
        raise InputError(f"{flag(next(iter(read.given), 'shortlist'))} is for --data")
    loaded = load(model, world())
    held = same.split(",") if same else []

    def tensor() -> Any:
        return read_like_fit(read, data, loaded.factorization) if data else None

    if every or embeddings:
        from dtn.io.tables.writing import check_table_output, write_table

        if output:
            check_table_output(output, [model, *(data or [])], world())
        entities = loaded.similarity(*_modes(query, loaded.modes))
        if every:
            chunks = tables.neighbours(entities, top, measure, held, tensor(), shortlist)
        else:
            chunks = tables.embeddings(entities, measure)
        write_table(output, chunks, world(), together=True)
        return
    # A mistake in the query is refused before a long read of the data.
    positions = key_positions(loaded.factorization, binned(loaded.factorization, parse_key(query)))
    measure = measure or default_measure(loaded.factorization)
    measure_named(measure)
    entities = loaded.similarity(*sorted(positions))
    found = neighbours(entities, positions, top, measure, held, tensor(), shortlist)
    if as_json:
        print_json(found)
        return
    header = [*(loaded.modes[mode] for mode in positions), measure]
    rows = [[*row.key.values(), row.score] for row in found]
    if found and found[0].explained is not None:
        header.append("explained")
        rows = [[*cells, round(row.explained, 3) or 0.0] for cells, row in zip(rows, found, strict=True)]
    print_table(header, rows)


def _modes(words: list[str], known: Sequence[str]) -> list[str]:
    """The modes of --all and --embeddings, which may be set apart by spaces or by commas."""
    if labelled := [word for word in words if "=" in word and word not in known]:
        raise InputError(f"--all and --embeddings take modes without labels, not {labelled[0]!r}")
    return [mode for word in words for mode in ([word] if word in known else word.split(","))]
