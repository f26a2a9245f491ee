"""Fits of several ranks to one tensor, with what helps to choose between them.

Every process makes every call.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.analysis.consistency import core_consistency
from dtn.analysis.halves import half
from dtn.errors import InputError
from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.fitting.residuals import residuals
from dtn.layouts.known import HELD_SHARE, held_out, subset
from dtn.networks.factorization import Factorization, Record
from dtn.networks.matching import factor_match
from dtn.networks.offsets import components_only
from dtn.parallel import signals, threads
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

MOST_CORE_ENTRIES = 1 << 22  # of the Tucker core behind a core consistency
MOST_CORE_WORK = 1 << 32  # multiplications of one pass over known entries, of which that core takes many

Stored = SparseTensor | DenseTensor


def _error_with_zeros(x: SparseTensor, options: Options) -> float | None:
    """A tenth of all entries is set to zero for the fit, which so learns nine tenths of the tensor.

    The fit cannot tell a held-out zero from any other, so the zeros' error is a tenth of that at all of them.
    """
    held = held_out(x.columns, HELD_SHARE, options.seed)
    if not x.group.any(held.any()) or not x.group.any(x.values[~held].any()):
        return None
    model = fitted(subset(x, ~held), options)
    predicted = np.concatenate([values for *_, values in residuals(model, x)]) / (1 - HELD_SHARE)
    errors = x.values[held] - predicted[held]
    stored, squares = x.group.sum(np.array([predicted @ predicted, errors @ errors]))
    squares += HELD_SHARE * max(0, (model.norm() / (1 - HELD_SHARE)) ** 2 - stored)
    return math.sqrt(squares / HELD_SHARE) / math.prod(map(math.sqrt, x.shape))


def _held_out_error(x: Stored, run: Record, options: Options) -> float | None:
    """The error on entries that a fit has not seen. Unless the fit held some out itself, it refits."""
    if options.missing or options.target is not None:
        return run.held_out_error
    if isinstance(x, SparseTensor) or options.loss == "poisson":
        return _error_with_zeros(options.objective.entries(x), options)
    masked = replace(options, missing=True, offsets=False, method="auto", samples=None)
    return Record(fitted(x, masked).run or ()).held_out_error


def _consistency(x: Stored, model: Factorization, rank: int) -> float | None:
    """None where it is not defined, or would take far longer than the fit."""
    if model.kind != "cp" or model.objective.target:
        return None
    entries = rank ** len(x.shape)
    too_large = entries > MOST_CORE_ENTRIES or (model.objective.missing and entries * x.nnz > MOST_CORE_WORK)
    return None if too_large else core_consistency(model, x)


def _split_half(x: Stored, mode: int, options: Options) -> float:
    """How alike, in the other modes, the components are that two halves of a mode's slices give."""
    # The same start would lead both halves to the same local minimum, and so flatter them.
    first, second = (
        fitted(half(x, mode, which, options.seed), replace(options, seed=options.seed + which))
        for which in (0, 1)
    )
    others = [other for other in range(len(x.shape)) if other != mode]
    return factor_match(components_only(first), components_only(second), weights=False, modes=others)


def compare_ranks(
    x: Any, ranks: Iterable[Any], options: Options, split: str | int | None
) -> Iterator[Record]:
    """A row for each rank, as `dtn.ranks` describes them, until a signal cuts one short."""
    if not isinstance(x, Stored):
        raise InputError("comparing ranks needs a sparse or a dense tensor, from which to hold entries out")
    if split is not None and options.kind != "cp":
        raise InputError(
            f"a split-half check compares components, which {options.model} does not make unique"
        )
    mode = None if split is None else x.mode_number(split)
    for asked in [replace(options, rank=rank) for rank in ranks]:
        model = fitted(x, asked)
        run = Record(model.run or ())
        with threads.using(options.threads or x.group.cores):
            row = Record(
                rank=np.asarray(asked.rank).tolist(),
                fit=run.fit,
                held_out_error=_held_out_error(x, run, asked),
                agreement=run.agreement,
                core_consistency=_consistency(x, model, run.rank),
                split_half=None if mode is None else _split_half(x, mode, asked),
                deviance=run.deviance,
                stop=run.stop,
            )
        if x.group.any(signals.received()):
            return
        yield row
