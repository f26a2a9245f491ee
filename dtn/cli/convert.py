"""`dtn convert`: a tensor or a model, into another format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import dtn
from dtn.cli import reading
from dtn.errors import InputError, flag
from dtn.io import sources, writers
from dtn.io.formats import model_files
from dtn.parallel import launch
from dtn.parallel.group import Group
from dtn.storage.atomic import check_output


def model_in(paths: Sequence[Path], read: reading.Reader, group: Group) -> Any:
    """The model that the paths name, or None if they name a tensor. Every process makes this call."""
    with group.agreed():
        found = model_files.model_format(paths[0], group) if len(paths) == 1 else None
    if found and read.given:
        raise InputError(f"{paths[0]} holds a model, to which {flag(next(iter(read.given)))} does not apply")
    if found == "native":
        return dtn.load(paths[0], group, verify=True)
    with group.agreed():
        model = dtn.import_model(paths[0]) if found else None
    if model is None:
        return None
    from dtn.api.models import wrap
    from dtn.networks.alignment import on_group

    return wrap(on_group(model.factorization, group))


def _part(model: Any, selections: Sequence[str]) -> Any:
    """A mode that is named again keeps several labels. Every process makes this call."""
    import numpy as np

    from dtn.api.labelled import distinct_positions
    from dtn.cli.keys import parse_key
    from dtn.tensors.lookup import find_labels

    whole, chosen = model.factorization, dict[int, Any]()
    for selection in selections:
        ((mode, text),) = parse_key([selection]).items()
        number = whole.mode_number(mode)
        axis, labels = whole.axes[number], text
        if ".." in text and find_labels(axis, [text])[0] < 0:
            first, last = (distinct_positions(whole, number, [end])[0] for end in text.split("..", 1))
            if first > last:
                raise InputError(f"the range {text} of the mode {axis.name!r} runs backwards")
            labels = axis.labels.texts(np.arange(first, last + 1))
        chosen[number] = np.append(chosen[number], labels) if number in chosen else labels
    if len(whole.axes) - sum(isinstance(labels, str) for labels in chosen.values()) < 2:
        raise InputError("a model needs two modes; to keep a mode of one label, write MODE=LABEL..LABEL")
    return model.select(chosen)


@reading.with_options
def command(
    source: Annotated[list[Path], typer.Argument(metavar="IN...", help="A model, or a tensor's files.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The ending of its name gives the format.")],
    select: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODE=LABEL", help="Keep only this label of a model, or the labels FIRST..LAST."
        ),
    ] = None,
    *,
    read: reading.Reader,
) -> None:
    """Write a tensor or a model in another format.

    A tensor: .h5 (dtn's own, which keeps labels and is the fastest to read), .csv, .tsv, .parquet, .npy,
    .npz, .mat, .bin (SPLATT's), .tns, .txt (the Tensor Toolbox's) or .mtx. The last three may be followed
    by .gz, .bz2 or .zst.

    A model: .h5, .npz, .mat or .txt (the Toolbox's); a folder or a name that ends in lambda.mat
    (SPLATT's); or .csv, .tsv or .parquet for the labelled factors. A .npy file gets all the model's entries.
    """
    group = launch.world()
    if (model := model_in(source, read, group)) is not None:
        from dtn.api.exporting import outputs_of

        model = _part(model, select) if select else model
        for output in outputs_of(model, out):
            check_output(output, model_files.source_files(source[0]), group)
        model.export(out)
        return
    if select:
        raise InputError(f"--select applies to a model, and {source[0]} holds a tensor")
    writers.suffix_of(out)
    check_output(out, sources.inputs(source), group)
    dtn.write(read(source), out)
