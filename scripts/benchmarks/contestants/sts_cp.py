"""rdist_tensor and fast_tensor_leverage as contestants, from extension modules that are already built."""

import json
import os
import statistics
import sys
import time
from functools import partial
from importlib import import_module
from typing import Any

import inputs
import numpy as np
from search import best_time


def sweep(checkout: str, sampler: str, path: str, rank: int, samples: int, sweeps: int) -> dict[str, Any]:
    """rdist_tensor on one process with threads: an exact sweep, and then sampled ones.

    The trace has the seconds and the exact fit after each sampled sweep. Its clock starts from arrays
    in memory, and stands still while a fit is measured. `opening` is the time before the first sampled sweep.
    """
    os.environ.update(OMPI_MCA_ess_singleton_isolated="1", OMPI_MCA_btl="self")  # It needs no network.
    import_module("mpi4py.MPI")
    sys.path.append(checkout)
    peer = import_module("exafac.cpp_ext.py_module")

    coords, values, shape = inputs.read_sparse(path)
    coords = coords.astype(np.uint32)
    start = time.perf_counter()
    # The bindings borrow their arguments, so each must keep a name.
    layout, sizes = np.ones(len(shape), np.int32), np.array(shape, np.int32)
    grid = peer.Grid(layout)
    tensor_grid = peer.TensorGrid(sizes, grid)
    x = peer.SparseTensor(tensor_grid, coords, values, "none")
    model = peer.LowRankTensor(rank, tensor_grid)
    model.initialize_factors_gaussian_random()
    exact = peer.ExactALS(x, model)
    exact.initialize_ground_truth_for_als()
    exact.execute_ALS_rounds(1, 0, 2)
    exact.deinitialize()

    rows = getattr(peer, sampler)(model)
    sampled = peer.AccumulatorStationary(x, model, rows)
    sampled.initialize_ground_truth_for_als()
    opening = time.perf_counter() - start
    times, trace = [], []
    for _ in range(sweeps):
        sampled.execute_ALS_rounds(1, samples, 2)  # An interval of 2 leaves out its evaluation of the fit.
        times.append(json.loads(sampled.get_statistics_json())["als_total_time"])
        trace.append((opening + sum(times), sampled.compute_exact_fit()))
    return {"sweep": statistics.median(times), "opening": opening, "trace": trace, "fit": trace[-1][1]}


def draw(checkout: str, factors: str, samples: int) -> dict[str, Any]:
    """fast_tensor_leverage: seconds for a draw, and with the building of the trees that it uses."""
    sys.path.append(checkout)
    peer = import_module("cpp_ext.als_module")
    matrices = [np.ascontiguousarray(matrix) for matrix in np.load(factors).values()]
    order, rank = len(matrices), matrices[0].shape[1]
    build, sampler = best_time(partial(peer.Sampler, matrices, samples, rank, "efficient"))
    drawn = np.zeros((order, samples), np.uint64)
    seconds = statistics.mean(
        best_time(partial(sampler.KRPDrawSamples, mode, drawn))[0] for mode in range(order)
    )
    return {"draw": seconds, "seconds": seconds + build * (order - 1) / order}
