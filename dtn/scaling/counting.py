"""Counting what a fit does. Unlike times, counts mean the same with more processes than cores."""

import tracemalloc
from dataclasses import replace
from typing import Any

from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.tensors.sparse import SparseTensor

SWEEPS = 3


def counted(x: SparseTensor, rank: int, samples: int | None) -> dict[str, Any]:
    """For a CP fit by exact or leverage-sampled sweeps. Every process makes this call.

    `memory` is the most bytes in arrays on any process, the tensor as it was read included.
    `bytes` is the most that any received in the last sweep. `work` and `entries` are largest over mean.
    """
    method = "leverage" if samples else "als"
    settings = Options(rank, method=method, samples=samples, max_sweeps=SWEEPS, tol=0, threads=1)
    fitted(x, replace(settings, max_sweeps=1))  # loading kernels is no part of the count
    tracemalloc.start()
    try:
        run = fitted(x, settings).run
        peak = tracemalloc.get_traced_memory()[1] + sum(array.nbytes for array in (*x.columns, x.values))
    finally:
        tracemalloc.stop()
    assert run is not None
    sweeps = run.phases["sweeps"]
    return {
        "memory": x.group.max(peak),
        "bytes": run.history[-1].bytes,
        "multiplied": sweeps["work"][1] * x.group.size / SWEEPS,
        **{name: sweeps[name][2] / max(1, sweeps[name][1]) for name in ("work", "entries")},
    }
