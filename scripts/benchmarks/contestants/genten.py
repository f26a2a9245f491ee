"""pygenten as a contestant."""

import os
from typing import Any

import inputs
import numpy as np
from search import Fit, Problem

os.environ.update(OMP_PROC_BIND="spread", OMP_PLACES="threads")  # As Kokkos advises; read on import.

import pygenten  # noqa: E402


def tensor(path: str) -> Any:
    coords, values, shape = inputs.read_sparse(path)
    return pygenten.Sptensor(shape, coords, values[:, None], copy=True)


def sweep(path: str, rank: int, sweeps: int) -> dict[str, Any]:
    """The median sweep with the faster of its default kernel and its permuted one."""
    x, times = tensor(path), {}
    for name, kernel in (("default", pygenten.MttkrpDefault), ("perm", pygenten.MttkrpPerm)):
        *_, history = pygenten.cp_als(x, rank=rank, maxiters=sweeps, tol=0, printitn=0, mttkrp_method=kernel)
        clock = [history[k].cum_time for k in range(history.size())]
        times[name] = float(np.median(np.diff(clock)[1:]))
    best = min(times, key=times.get)
    return {"sweep": times[best], "setting": f"its {best} kernel", "kernels": times}


def poisson(problem: Problem) -> Fit:
    """Stochastic gradient descent; a sweep here is an epoch of 1,000 steps.

    On the flights, these sample counts and this rate reach a lower loss far sooner than its defaults.
    """
    x = tensor(problem["path"])
    options = {"loss_function_type": "poisson", "rate": 0.01, "seed": 1, "gcp_seed": 1, "printitn": 0}
    options |= {f"num_samples_{kind}_grad": 1000 for kind in ("zeros", "nonzeros")}

    def fit(sweeps: int) -> Any:
        model, *_ = pygenten.gcp_sgd(x, rank=problem["rank"], maxiters=sweeps, **options)
        return lambda: (np.array(model.weights), [np.array(factor) for factor in model.factor_matrices])

    return fit
