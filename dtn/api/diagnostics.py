"""The public measures for choosing the rank of a model."""

from collections.abc import Iterable, Sequence
from typing import Any

from dtn.api.models import CP, Model
from dtn.errors import InputError
from dtn.fitting.options import Options
from dtn.networks import matching
from dtn.networks.factorization import Factorization, Record
from dtn.networks.offsets import components_only
from dtn.parallel import threads

DEFAULT_STARTS = 3  # of `ranks`, which compares them
OF_ONE_FIT = ("rank", "error", "init", "fixed", "time_limit", "checkpoint")  # options that `ranks` refuses


def _factorization(model: Any) -> Factorization:
    return (model if isinstance(model, Model) else CP(*model)).factorization


def factor_match(
    a: Any, b: Any, *, weights: bool | None = None, modes: Sequence[str | int] | None = None
) -> float:
    """How alike two CP models, or (weights, factors) pairs, are: 1 if they have the same components.

    Two components score the product of their absolute cosines in each mode, times the ratio of the smaller
    weight to the larger unless `weights` is false. This is the mean over the best pairing, which leaves
    out offsets, and the extra components of the larger rank. Rows are matched by label.

    With `modes`, only those are compared, and the others may differ in labels and size. The weights
    depend on every mode, so by default they then do not count. Every process makes this call.

    >>> weights, factors = model
    >>> round(dtn.factor_match(model, dtn.CP(2 * weights, factors)), 2)
    0.5
    >>> two_shops = dtn.CP(weights, [factors[0][:2], *factors[1:]])
    >>> round(dtn.factor_match(model, two_shops, modes=["item", "month"]), 2)
    1.0
    """
    first, second = (components_only(_factorization(model)) for model in (a, b))
    everywhere = list(range(len(first.axes)))
    listed = everywhere if modes is None else [modes] if isinstance(modes, str | int) else modes
    if not (compared := sorted({first.mode_number(mode) for mode in listed})):
        raise InputError("give at least one mode to compare")
    return matching.factor_match(
        first, second, compared == everywhere if weights is None else weights, compared
    )


def core_consistency(model: Any, x: Any) -> float:
    """In percent, how near to diagonal the best Tucker core for a CP model's factors is.

    Near 100, the rank is not too high; near or below 0, it is. Only known entries count: NaN is unknown,
    and so is an absent entry after a fit with `missing=True`. Every process makes this call.

    >>> round(dtn.core_consistency(model, x))
    100
    """
    from dtn.analysis import consistency

    factorization = _factorization(model)
    with threads.using(factorization.group.cores):
        return consistency.core_consistency(factorization, Model(factorization)._tensor(x))


def ranks(
    x: Any, ranks: Iterable[Any], model: str | None = None, *, split: str | int | None = None, **options: Any
) -> list[Record]:
    """Fit x at each rank, and return a dict for each with what helps to choose between them.

    A row has the `rank`, `fit`, `held_out_error`, `agreement` between starts, `core_consistency`,
    `split_half`, `deviance` and `stop`; one that does not apply is None. With `split`, two halves of that
    mode's slices are fitted apart, and `split_half` is their factor match score in the other modes.

    The options are those of `dtn.fit`, but `starts` is 3 by default. Every process makes this call.

    >>> [(row["rank"], round(row["fit"], 2)) for row in dtn.ranks(x, [1, 2])]
    [(1, 0.34), (2, 1.0)]
    """
    from dtn.analysis.ranks import compare_ranks
    from dtn.io.objects import as_tensor

    if isinstance(ranks, str) or not isinstance(ranks, Iterable) or not (listed := list(ranks)):
        raise InputError(f"ranks must list at least one rank, as in [2, 4, 8] or range(1, 7), not {ranks!r}")
    if refused := [name for name in options if name in OF_ONE_FIT]:
        raise InputError(f"{refused[0]} belongs to a single fit, so it cannot be given when comparing ranks")
    checked = Options(listed[0], model, **{"starts": DEFAULT_STARTS, **options})
    return list(compare_ranks(as_tensor(x, checked.comm), listed, checked, split))
