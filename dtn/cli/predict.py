"""`dtn predict`: a model's values at the labels in a table."""

import logging
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dtn import errors
from dtn.api.labelled import UNKNOWN, fit_options, values_at
from dtn.api.models import load
from dtn.cli import reading
from dtn.cli.keys import ModelFile
from dtn.cli.output import Json, print_json
from dtn.io import sources
from dtn.io.options import Options
from dtn.io.tables.reading import scan_labels
from dtn.io.tables.writing import appending, check_table_output
from dtn.networks.factorization import Factorization
from dtn.parallel.launch import world
from dtn.tensors.texts import Texts


def _predict(model: Factorization, table: Path, options: Options, strict: bool, emit: Any) -> None:
    """Call `emit(labels by mode, values)` for each batch of the table's rows."""
    empty = 0

    def add(columns: list[Texts]) -> None:
        nonlocal empty
        values = values_at(model, columns, strict)
        empty += int(np.isnan(values).sum())
        emit(dict(zip(model.modes, columns, strict=True)), values)

    scan_labels(table, model.axes, add, fit_options(model), options)
    add([Texts.of([]) for _ in model.axes])  # so that a table with no rows still gets its header
    if empty:
        logging.getLogger("dtn").warning(f"left {empty:,} row{'s' * (empty > 1)} with an unknown label empty")


@reading.with_label_options
def command(
    model: ModelFile,
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="CSV or Parquet, with a column for each mode.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file. Default: print CSV.")
    ] = None,
    unknown: Annotated[
        str, typer.Option(help="What a row with an unknown label gives: error, or empty.")
    ] = "error",
    as_json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """Give each row's labels and the model's value there, in order. TABLE is read as the fit's was."""
    if unknown not in UNKNOWN:
        raise errors.unknown("treatment of unknown labels", unknown, UNKNOWN)
    if output and as_json:
        raise errors.InputError("give only one of --output and --json")
    options = Options.checked(read.given)
    if output:
        check_table_output(output, sources.inputs([model, table]), world())
    with world().agreed():
        if world().process:  # the time goes into reading and writing rows in order, which one process does
            return
        loaded, strict, rows = load(model).factorization, unknown == "error", []
        name = "prediction" if "prediction" not in loaded.modes else "dtn_prediction"

        def collect(labels: dict[str, Texts], values: Any) -> None:
            for value, *key in zip(values.tolist(), *labels.values(), strict=True):
                rows.append({"key": dict(zip(labels, key, strict=True)), "prediction": value})

        if as_json:
            _predict(loaded, table, options, strict, collect)
            print_json(rows)
        else:
            with appending(output) as append:
                _predict(
                    loaded, table, options, strict, lambda labels, values: append({**labels, name: values})
                )
