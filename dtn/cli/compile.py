"""`dtn compile`: the kernels of a large job, compiled once before it starts."""

import logging
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import dtn
from dtn.cli import fitting
from dtn.cli.ranks import parse_ranks
from dtn.cli.signatures import option
from dtn.fitting.options import DECLARED, Options
from dtn.kernels import sizes
from dtn.parallel import launch
from dtn.tensors.texts import Texts

CHOOSE_KERNELS = {"model", "method", "dtype", "loss", "missing", "nonnegative"}


def _rehearse_reading(order: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        texts = {"x.tns": "1 " * order + "1\n", "x.mode1.map": "u\n", "x.csv": "a,b\nu,v\n"}
        for name, text in texts.items():
            Path(folder, name).write_text(text)
        dtn.read(Path(folder, "x.tns"), comm=launch.local())
        dtn.read(Path(folder, "x.csv"), modes=["a", "b"], comm=launch.local())
    with sizes.pretending(1 << 30, most_in_16_bits=1):
        Texts.of(["u"]).hashes()  # as saving many labels does


@fitting.with_options(without=DECLARED.keys() - CHOOSE_KERNELS)
def command(
    rank: Annotated[str, option("The ranks that you will fit: 25,100, or FIRST:LAST:STEP.")],
    order: Annotated[int, typer.Option(min=2, max=6, help="The number of modes of your tensor.")] = 3,
    *,
    options: dict[str, Any],
) -> None:
    """Compile the kernels for sparse fits and for searches, so that a large job has only to load them.

    Run it on the job's kind of processor, and with the job's options from the list below.
    """
    from dtn.fitting.rehearsal import rehearse_fits, rehearse_search, rehearse_sharing, rehearse_tiles

    options["target"] = 0 if options["loss"] == "softmax" else None  # any target takes the same kernels
    fits = [Options(rank=each, **options) for each in parse_ranks(rank, "--rank")]
    with launch.world().agreed():
        if launch.world().process == 0:
            _rehearse_reading(order)
            rehearse_sharing(order)
            rehearse_tiles()
            rehearse_search()
            for fit in fits:
                logging.getLogger("dtn").info(f"compiling for rank {fit.rank}")
                rehearse_fits(fit, order)
    print(f"the kernels are ready for order {order} and rank {', '.join(str(fit.rank) for fit in fits)}")
