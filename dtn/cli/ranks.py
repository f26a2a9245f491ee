"""`dtn ranks`: fits of several ranks, side by side."""

import logging
from typing import Annotated

from dtn.cli import reading
from dtn.cli.fit import option, parse_nonnegative
from dtn.cli.output import Json, print_json, print_table
from dtn.errors import InputError
from dtn.parallel import signals

MOST_RANKS = 1000


def parse_ranks(text: str) -> list[int]:
    """Numbers and ranges, as in `2,4,10:50:10`. A range includes its end."""
    ranks: list[int] = []
    try:
        for part in text.split(","):
            first, *rest = map(int, part.split(":"))
            last, step = [*rest, 1] if len(rest) == 1 else rest or (first, 1)
            if not 1 <= first <= last or step < 1:
                raise ValueError
            ranks += range(first, last + 1, step)[: MOST_RANKS + 1]
    except ValueError:
        raise InputError(f"--ranks must be positive and look like 2,4,8 or 5:50:5, not {text!r}") from None
    if len(ranks) > MOST_RANKS:
        raise InputError(f"--ranks may list at most {MOST_RANKS} ranks")
    return list(dict.fromkeys(ranks))


@reading.with_options
def command(
    data: reading.Data,
    ranks: Annotated[str, option("The ranks to try: 2,4,8, or FIRST:LAST:STEP as in 5:50:5.")],
    model: Annotated[
        str | None, option("cp (default), tucker, tt, tr, pitf, or an einsum expression.")
    ] = None,
    starts: Annotated[int, option("Starts at each rank; agreement needs at least 2.")] = 3,
    method: Annotated[str, option("auto, als, leverage, product, or a published name.")] = "auto",
    samples: Annotated[int | None, option("Rows drawn for one solve.")] = None,
    max_sweeps: Annotated[int, option("The most sweeps of each fit.")] = 100,
    tol: Annotated[float, option("Stop when a sweep changes the fit by less; 0 never does.")] = 1e-5,
    seed: Annotated[int, option("It chooses the starts and the held-out entries.")] = 0,
    ridge: Annotated[float | None, option("The weight of the cores' squared norms.")] = None,
    nonnegative: Annotated[bool, option("Keep every core nonnegative.", "--nonnegative")] = False,
    nonnegative_modes: Annotated[str | None, option("Keep only these modes nonnegative.")] = None,
    loss: Annotated[str, option("squared or poisson.")] = "squared",
    missing: Annotated[bool, option("Absent entries and NaN are unknown, not zero.", "--missing")] = False,
    offsets: Annotated[bool, option("With --missing: fit an offset for each label too.")] = True,
    threads: Annotated[
        int | None, option("Threads in each process. Default: the cores it was given.")
    ] = None,
    json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """Read a tensor once, and list fit, held-out error, agreement and core consistency for each rank."""
    from dtn.analysis.ranks import compare_ranks
    from dtn.fitting.settings import Settings

    options = {name: value for name, value in locals().items() if name in Settings.__annotations__}
    options["nonnegative"] = parse_nonnegative(nonnegative, nonnegative_modes)
    listed, rows = parse_ranks(ranks), []
    settings = Settings(rank=listed[0], **options)
    x = read(data)
    with signals.deferred():  # the ranks that are finished are still listed
        for row in compare_ranks(x, listed, settings):
            rows.append(row)
            logging.getLogger("dtn").info(f"rank {row.rank}: fit {row.fit:.6f}")
    names = [
        "rank",
        "fit",
        "held_out_error",
        "agreement",
        "core_consistency",
        *["deviance"] * (loss == "poisson"),
    ]
    if json:
        print_json(rows)
    else:
        print_table(
            [name.replace("_", " ") for name in names], [[row[name] for name in names] for row in rows]
        )
    if len(rows) < len(listed):
        raise SystemExit(1)
