"""Parts of dtn that have no public interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from search import best_time

import dtn
from dtn.arrays import padded_copy
from dtn.kernels.jit import kernel
from dtn.kernels.mttkrp import distance
from dtn.kernels.registers import fma, load, prefetch, store, zeros
from dtn.layouts import SparseSource, products


def _source(path: str) -> SparseSource:
    x = dtn.read(path)
    return SparseSource(x, [[mode] for mode in range(len(x.shape))])


@kernel
def _gather(ids: Any, factor: Any, out: Any, column: int, lanes: Any) -> None:
    last, lead, total = np.uint64(len(ids) - 1), distance(out, lanes), zeros(out, lanes)
    for n in range(np.uint64(len(ids))):
        prefetch((factor,), (ids,), min(n + lead, last), column, lanes)
        total = fma(1.0, load(factor, ids[n], column, lanes), total)
    store(out, 0, column, total)


def _compiled_time(call: Callable[[], Any]) -> float:
    call()  # A first call that compiles would use up all of `best_time`'s budget.
    return best_time(call)[0]


def kernel_and_gather(path: str, rank: int) -> dict[str, float]:
    """A sweep's products, and loops that only add up the rows that they load, one factor at a time."""
    source, rng = _source(path), np.random.default_rng(0)
    factors = [padded_copy(rng.random((size, rank))) for size in source.sizes]
    seconds, out = {"kernel": 0.0, "gather": 0.0}, padded_copy(factors[0][:1])
    for mode in range(len(factors)):
        copy, _ = source.serving(mode)
        others = [factors[other] for other in copy.modes if other != mode]
        seconds["kernel"] += _compiled_time(partial(products.khatri_rao, copy, mode, others))
        loaded = [*(copy.long_fibers.ids if copy.long_fibers else copy.ids[:-1]), copy.ids[-1]]
        for ids, factor in zip(loaded, [factors[other] for other in copy.modes[1:]], strict=True):
            for panel in products.panels(out):
                seconds["gather"] += _compiled_time(partial(_gather, ids, factor, out, *panel))
    return seconds
