"""`dtn ranks`: fits of several ranks, side by side."""

import logging
from typing import Annotated, Any

from dtn.api.diagnostics import DEFAULT_STARTS, OF_ONE_FIT
from dtn.cli import fitting, reading
from dtn.cli.output import Json, print_json, print_table
from dtn.cli.signatures import option
from dtn.errors import InputError
from dtn.fitting.options import Options
from dtn.parallel import signals

MOST_RANKS = 1000


def parse_ranks(text: str, name: str = "--ranks") -> list[int]:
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
        raise InputError(f"{name} must be positive and look like 2,4,8 or 5:50:5, not {text!r}") from None
    if len(ranks) > MOST_RANKS:
        raise InputError(f"{name} may list at most {MOST_RANKS} ranks")
    return list(dict.fromkeys(ranks))


@reading.with_options
@fitting.with_options(without=(*OF_ONE_FIT, "progress"), starts=DEFAULT_STARTS)
def command(
    data: reading.Data,
    ranks: Annotated[str, option("The ranks to try: 2,4,8, or FIRST:LAST:STEP as in 5:50:5.")],
    split: Annotated[
        str | None, option("Also fit two halves of this mode apart, and match their components.")
    ] = None,
    json: Json = False,
    *,
    read: reading.Reader,
    options: dict[str, Any],
) -> None:
    """Read a tensor once, and list fit, held-out error, agreement and core consistency for each rank."""
    from dtn.analysis.ranks import compare_ranks

    listed, rows = parse_ranks(ranks), []
    checked = Options(rank=listed[0], **options)
    x = read(data)
    with signals.deferred():  # the ranks that are finished are still listed
        for row in compare_ranks(x, listed, checked, split):
            rows.append(row)
            logging.getLogger("dtn").info(f"rank {row.rank}: fit {row.fit:.6f}")
    names = ["rank", "fit", "held_out_error", "agreement", "core_consistency"]
    names += [name for name in ("split_half", "deviance") if any(row[name] is not None for row in rows)]
    if json:
        print_json(rows)
    else:
        print_table(
            [name.replace("_", " ") for name in names], [[row[name] for name in names] for row in rows]
        )
    if len(rows) < len(listed):
        raise SystemExit(1)
