"""`dtn report`: one HTML page on a run and its model."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from dtn.analysis.report import OPENING
from dtn.api.models import load
from dtn.cli.keys import ModelFile
from dtn.parallel.launch import world
from dtn.storage.atomic import check_output
from dtn.storage.names import chosen_name, opens_with


def command(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Default: the model's name with .html, in this folder."),
    ] = None,
    components: Annotated[int, typer.Option(min=1, help="The most components to show.")] = 50,
    top: Annotated[int, typer.Option(min=1, help="Labels to list in each mode of a component.")] = 8,
) -> None:
    """Write one self-contained page: the components, how well they explain the data, and the run."""
    loaded = load(model, world())
    default_names = [Path(f"{model.stem}.html"), Path(f"{model.stem}.report.html")]
    output = output or chosen_name(default_names, "report of dtn's", opens_with(OPENING), world())
    check_output(output, [model], world())
    loaded.report(output, title=model.name, components=components, top=top)
    logging.getLogger("dtn").info("wrote %s", output)
