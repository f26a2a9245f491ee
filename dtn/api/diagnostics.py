"""The public measures for choosing the rank of a CP model."""

from typing import Any

from dtn.analysis import consistency
from dtn.api.models import CP, Model
from dtn.io.objects import as_tensor
from dtn.networks import matching
from dtn.networks.factorization import Factorization


def _factorization(model: Any) -> Factorization:
    return (model if isinstance(model, Model) else CP(*model)).factorization


def factor_match(a: Any, b: Any, *, weights: bool = True) -> float:
    """How alike two CP models, or (weights, factors) pairs, are: 1 if they have the same components.

    Two components score the product of their absolute cosines in each mode, times the ratio of the smaller
    weight to the larger unless `weights` is false. This is the mean over the best pairing, which leaves
    out the extra components of the larger rank. Rows are matched by label. Every process makes this call.

    >>> weights, factors = model
    >>> round(dtn.factor_match(model, dtn.CP(2 * weights, factors)), 2)
    0.5
    """
    return matching.factor_match(_factorization(a), _factorization(b), weights)


def core_consistency(model: Any, x: Any) -> float:
    """In percent, how near to diagonal the best Tucker core for a CP model's factors is.

    Near 100, the rank is not too high; near or below 0, it is. Every process makes this call.

    >>> round(dtn.core_consistency(model, x))
    100
    """
    factorization = _factorization(model)
    return consistency.core_consistency(factorization, as_tensor(x, factorization.group))
