"""`dtn generate`: a sparse tensor with a planted CP model."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from dtn.cli.output import Json, print_json
from dtn.cli.reading import parse_sizes
from dtn.errors import InputError
from dtn.io import writers
from dtn.parallel import launch
from dtn.storage.atomic import check_output
from dtn.tensors.planted import planted


def command(
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="In any format of `dtn convert`; .h5 is fastest.")
    ],
    shape: Annotated[str, typer.Option(help="The size of each mode.")] = "1000,1000,1000",
    rank: Annotated[int, typer.Option(help="The rank of the planted model.")] = 10,
    nnz: Annotated[float, typer.Option(help="About how many nonzeros, as in 100000 or 1e7.")] = 100_000,
    noise: Annotated[float, typer.Option(help="The noise on each nonzero, relative to its value.")] = 0.1,
    skew: Annotated[float, typer.Option(help="The exponent of the slices' power law; 0 for none.")] = 1.0,
    heaviest: Annotated[float, typer.Option(help="The share of the nonzeros in one slice, as in 0.2.")] = 0.0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same tensor on any processes.")] = 0,
    planted_to: Annotated[
        Path | None, typer.Option("--planted", help="Write the planted model here.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a sparse tensor that is a CP model with sparse factors, plus noise on its nonzeros."""
    group, first = launch.world(), writers.first_label(out)
    sizes = parse_sizes(shape)
    if not float(nnz).is_integer():
        raise InputError(f"--nnz must be a whole number, not {nnz}")
    check_output(out, (), group)
    if planted_to is not None:
        if planted_to.resolve() == out.resolve():
            raise InputError(f"the tensor and the planted model cannot both go to {out}")
        if not planted_to.is_dir():
            check_output(planted_to, (), group)
    options: dict[str, Any] = {"noise": noise, "skew": skew, "heaviest": heaviest, "seed": seed}
    # The model's labels must be those that the tensor has when it is read back.
    x, components = planted(sizes, rank, int(nnz), **options, first_label=first, group=group)
    if planted_to is not None:
        from dtn.api.generating import planted_model

        planted_model(x, components).export(planted_to)
    writers.write(x, out)
    if json:
        print_json({"shape": x.shape, "nnz": x.nnz, "rank": rank, **options})
    else:
        logging.getLogger("dtn").info(f"wrote {out}: {' x '.join(map(str, x.shape))}, {x.nnz:,} nonzeros")
