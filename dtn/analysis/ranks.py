"""Fits of several ranks to one tensor, with what helps to choose between them.

Every process makes every call.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.analysis.consistency import core_consistency
from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.fitting.residuals import residuals
from dtn.layouts.known import HELD_SHARE, held_out, subset
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import signals, threads
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

MOST_CORE_ENTRIES = 1 << 22  # of the Tucker core behind a core consistency


def _error_with_zeros(x: SparseTensor, settings: Options) -> float | None:
    """A tenth of all entries is set to zero for the fit, which so learns nine tenths of the tensor.

    The fit cannot tell a held-out zero from any other, so the zeros' error is a tenth of that at all of them.
    """
    held = held_out(x.columns, HELD_SHARE, settings.seed)
    if not x.group.any(held.any()) or not x.group.any(x.values[~held].any()):
        return None
    model = fitted(subset(x, ~held), settings)
    predicted = np.concatenate([values for *_, values in residuals(model, x)]) / (1 - HELD_SHARE)
    errors = x.values[held] - predicted[held]
    stored, squares = x.group.sum(np.array([predicted @ predicted, errors @ errors]))
    squares += HELD_SHARE * max(0, (model.norm() / (1 - HELD_SHARE)) ** 2 - stored)
    return math.sqrt(squares / HELD_SHARE) / math.prod(map(math.sqrt, x.shape))


def _held_out_error(x: Any, model: Factorization, settings: Options) -> float | None:
    """The root mean square error on entries that a fit has not seen. Unless some are unknown, it refits."""
    assert model.run is not None
    if settings.missing:
        return model.run.held_out_error
    if isinstance(x, SparseTensor) or settings.loss == "poisson":
        return _error_with_zeros(settings.objective.entries(x), settings)
    masked = replace(settings, missing=True, offsets=False, method="auto", samples=None)
    return Record(fitted(x, masked).run or ()).held_out_error


def compare_ranks(x: SparseTensor | DenseTensor, ranks: Iterable[int], settings: Options) -> Iterator[Record]:
    """A row for each rank, until a signal cuts one short."""
    for rank in ranks:
        model = fitted(x, asked := replace(settings, rank=rank))
        assert model.run is not None
        row = Record(rank=rank, fit=model.run.fit, held_out_error=None, agreement=model.run.agreement)
        row.update(core_consistency=None, deviance=model.run.deviance, stop=model.run.stop)

        with threads.using(settings.threads or x.group.cores):
            row["held_out_error"] = _held_out_error(x, model, asked)
            if model.kind == "cp" and not settings.missing and rank ** len(x.shape) <= MOST_CORE_ENTRIES:
                row["core_consistency"] = core_consistency(model, x)
        if x.group.any(signals.received()):
            return
        yield row
