"""`dtn similar`: the nearest slices or fibers of one entity or of all, or their embeddings."""

from pathlib import Path
from typing import Annotated

import typer

from dtn.api.models import load
from dtn.cli.keys import parse_key
from dtn.cli.output import Json, print_json, print_table
from dtn.errors import InputError
from dtn.parallel.launch import world
from dtn.similarity import tables
from dtn.similarity.measures import MEASURES, default_measure

_MEASURE_HELP = f"One of {', '.join(MEASURES)}. Default: cosine, or pearson after a fit with --missing."


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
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
    as_json: Json = False,
) -> None:
    """List the slices or fibers that are most like the one with these labels."""
    if every + embeddings + as_json > 1:
        raise InputError("give only one of --all, --embeddings and --json")
    if output and not (every or embeddings):
        raise InputError("--output is for --all and --embeddings")
    if same and embeddings:
        raise InputError("--same does not apply to --embeddings")
    loaded, held = load(model, world()), same.split(",") if same else []
    if every or embeddings:
        from dtn.io.tables.writing import check_table_output, write_table

        if output:
            check_table_output(output, [model], world())
        if labelled := [word for word in query if "=" in word and word not in loaded.modes]:
            raise InputError(f"--all and --embeddings take modes without labels, not {labelled[0]!r}")
        entities = loaded.similarity(
            *(m for w in query for m in ([w] if w in loaded.modes else w.split(",")))
        )
        chunks = (
            tables.neighbours(entities, top, measure, held) if every else tables.embeddings(entities, measure)
        )
        write_table(output, chunks, world(), together=True)
        return
    key = parse_key(query)
    found = loaded.similar(key, top, measure, held)
    if as_json:
        print_json([{"key": labels, "score": score} for labels, score in found])
    else:
        asked = [loaded.factorization.mode_number(mode) for mode in key]
        header = [*(loaded.modes[n] for n in asked), measure or default_measure(loaded.factorization)]
        print_table(header, [[*labels.values(), score] for labels, score in found])
