"""dtn as a contestant, through its public interface."""

import statistics
import time
from bisect import bisect_left
from functools import cache, partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from search import Fit, Problem, best_time

import dtn

Result = dict[str, Any]


def warm_up(order: int, rank: int, **options: Any) -> None:
    """Load the compiled kernels by fitting a small tensor of the same order and rank."""
    rng = np.random.default_rng(0)
    x = dtn.SparseTensor(rng.integers(0, 40, (4000, order)), rng.random(4000))
    dtn.fit(x, rank, max_sweeps=3, tol=0, **options)


def sweep(path: str, rank: int, sweeps: int, **options: Any) -> Result | None:
    """The median sweep after the first, and the seconds for reading and fitting together."""
    from mpi4py import MPI

    with open(path) as file:
        warm_up(len(file.readline().split()) - 1, rank, **options)
    start = time.perf_counter()
    x = dtn.read(path)
    model = dtn.fit(x, rank, max_sweeps=sweeps, tol=0, **options)
    seconds = time.perf_counter() - start
    run = model.run
    fit = run.fit if run.fit_is_exact else model.score(x)
    times = np.diff([step["seconds"] for step in run.history])
    result = {"sweep": float(np.median(times)), "seconds": seconds, "fit": fit, "phases": run.seconds}
    return None if MPI.COMM_WORLD.rank else result | {"history": run.history}


def quality(path: str, rank: int, seeds: list[int], sweeps: int, modes: list[str] | None = None) -> Result:
    """Median fits of `auto` and of `als` within as many sweeps, and the most rows that either leaves zero."""
    x, result = dtn.read(path, modes=modes), {}
    for method in ("auto", "als"):
        fits, zeros = [], []
        for seed in seeds:
            model = dtn.fit(x, rank, seed=seed, method=method, max_sweeps=sweeps)
            fits.append(model.run.fit)
            zeros.append(sum(int((~factor.any(axis=1)).sum()) for factor in model.cores))
        result[method] = {"fit": statistics.median(fits), "zero_rows": max(zeros)}
    return result


def fitted_factors(path: str, rank: int, sweeps: int, output: str) -> Result:
    _, factors = dtn.fit(dtn.read(path), rank, method="als", max_sweeps=sweeps, tol=0)
    np.savez(output, *factors)
    return {}


def draw(factors: str, samples: int) -> Result:
    matrices = list(np.load(factors).values())
    weights = np.ones(matrices[0].shape[1])
    dtn.sample_rows(dtn.CP(weights, matrices), 0, samples)

    def seconds(core: int) -> float:
        # A new model each time, so that nothing is kept from an earlier draw.
        models = [dtn.CP(weights, matrices) for _ in range(2)]
        return min(best_time(partial(dtn.sample_rows, model, core, samples), 0)[0] for model in models)

    return {"seconds": statistics.mean(map(seconds, range(len(matrices))))}


def fitter(problem: Problem, **options: Any) -> Fit:
    """The call starts from arrays in memory, so it pays for all of dtn's preparation."""
    if "function" in problem:
        tensor = partial(dtn.FunctionTensor, inputs.function, tuple(problem["function"]))
    elif inputs.is_sparse(problem):
        tensor = partial(dtn.SparseTensor, *inputs.read_sparse(problem["path"]))
    else:
        tensor = partial(np.asarray, inputs.as_array(problem))

    def fit(sweeps: int) -> Any:
        model = dtn.fit(tensor(), problem["rank"], problem["model"], max_sweeps=sweeps, **options)
        return partial(tuple, model) if problem.get("loss") == "poisson" else model.to_dense

    return fit


def calls_to_fits(path: str, rank: int, targets: list[float], most_sweeps: int, **options: Any) -> Result:
    """For each target, the call with the fewest sweeps whose model has that fit, or else the longest call.

    The clock runs from arrays in memory until the model is returned.
    """
    entries = inputs.read_sparse(path)
    dtn.fit(dtn.SparseTensor(*entries), rank, max_sweeps=1, **options)  # loads the kernels

    @cache
    def call(sweeps: int) -> Result:
        start = time.perf_counter()
        x = dtn.SparseTensor(*entries)
        model = dtn.fit(x, rank, max_sweeps=sweeps, tol=0, **options)
        return {"sweeps": sweeps, "seconds": time.perf_counter() - start, "fit": model.score(x)}

    counts = (bisect_left(range(most_sweeps), fit, 1, key=lambda n: call(n)["fit"]) for fit in targets)
    return {"calls": [call(sweeps) for sweeps in counts]}


def within_error(path: str, model: str, error: float) -> Result | None:
    """The least seconds of three fits of an array in memory, and of three passes that only add it up."""
    from mpi4py import MPI

    world, stored = MPI.COMM_WORLD, np.load(path, mmap_mode="r")
    first, last = (len(stored) * (world.rank + end) // world.size for end in (0, 1))
    block = np.array(stored[first:last])
    x = dtn.DenseTensor.from_parts(block, [first] + [0] * (block.ndim - 1), stored.shape)

    def timed(call: Any) -> tuple[float, Any]:
        world.Barrier()
        start = time.perf_counter()
        result = call()
        return world.allreduce(time.perf_counter() - start, MPI.MAX), result

    fits = [timed(partial(dtn.fit, x, model=model, error=error)) for _ in range(3)]
    fitted = fits[0][1].gather()
    planes = (fitted.select({fitted.modes[0]: fitted.labels[0][k]}).to_dense() for k in range(first, last))
    missed = world.allreduce(sum(np.sum((a - b) ** 2) for a, b in zip(planes, block, strict=True)))
    result = {
        "seconds": min(seconds for seconds, _ in fits),
        "pass": min(timed(block.sum)[0] for _ in range(3)),
        "rank": fitted.rank,
        "error": float(np.sqrt(missed) / x.norm()),
    }
    return None if world.rank else result


def use(folder: str, count: int) -> Result:
    """Rows of (case, dtn's seconds, baseline, its seconds) for saving, loading and predicting."""
    rng = np.random.default_rng(0)
    shape = (200_000, 100_000, 1000)
    coords = np.column_stack([rng.integers(0, size, count) for size in shape])
    factors = [rng.random((size, 25)) for size in shape]
    narrow, core = [factor[:, :8].copy() for factor in factors], rng.random((8, 8, 8))
    cores = [rng.random((4, size, 4)) for size in shape]
    slices = [np.ascontiguousarray(core.transpose(1, 0, 2)) for core in cores]
    cp, tucker, ring = dtn.CP(np.ones(25), factors), dtn.Tucker(core, narrow), dtn.TensorRing(cores)
    ours, theirs = Path(folder, "model.h5"), Path(folder, "model.npz")

    def einsum(expression: str, tables: list[np.ndarray], *shared: np.ndarray) -> np.ndarray:
        """In blocks that stay in the cache, which is NumPy at its best."""
        blocks = np.array_split(coords, max(1, count // 4096))
        rows = ([table[index] for table, index in zip(tables, block.T, strict=True)] for block in blocks)
        path = ["einsum_path", (0, 3), (0, 2), (0, 1)] if shared else expression.count("nab") > 0
        return np.concatenate([np.einsum(expression, *row, *shared, optimize=path) for row in rows])

    cases = [
        ("save CP", partial(cp.save, ours), "numpy.savez", partial(np.savez, theirs, *factors)),
        ("load CP", lambda: dtn.load(ours).cores, "numpy.load", lambda: list(np.load(theirs).values())),
    ]
    baselines = {
        "CP": (cp, partial(einsum, "na,na,na->n", factors)),
        "Tucker": (tucker, partial(einsum, "na,nb,nc,abc->n", narrow, core)),
        "ring": (ring, partial(einsum, "nab,nbc,nca->n", slices)),
    }
    for name, (model, baseline) in baselines.items():
        np.testing.assert_allclose(model.predict(coords), baseline())
        cases.append(
            (f"predict {count:,} entries, {name}", partial(model.predict, coords), "numpy.einsum", baseline)
        )
    return {
        "rows": [(case, best_time(call)[0], name, best_time(other)[0]) for case, call, name, other in cases]
    }
