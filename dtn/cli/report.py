"""`dtn report`: one HTML page on a run and its model."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from dtn.api.models import load
from dtn.cli.keys import ModelFile
from dtn.parallel.launch import world
from dtn.storage.atomic import check_output


def command(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Default: the model's name with .html, in this folder."),
    ] = None,
    components: Annotated[int, typer.Option(min=1, help="The most components to show.")] = 50,
    top: Annotated[int, typer.Option(min=1, help="Labels to list in each mode of a component.")] = 8,
) -> None:
    """Write one self-contained page: convergence, time by phase, and each component's top labels."""
    loaded, output = load(model, world()), output or Path(f"{model.stem}.html")
    check_output(output, [model], world())
    loaded.report(output, title=model.name, components=components, top=top)
    logging.getLogger("dtn").info("wrote %s", output)
