"""Similarity queries on random models: by dtn, by plain NumPy on the reconstruction, and by FAISS."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Result = dict[str, Any]


def best_time(work: Callable[[], Any], seconds: float = 0.3, least: int = 3) -> float:
    """The shortest of at least `least` runs, which go on for `seconds`."""
    times: list[float] = []
    while len(times) < least or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def random_factors(sizes: list[int], rank: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal((size, rank)) for size in sizes]


def naive_pairs(factors: list[np.ndarray], keys: np.ndarray, batch: int) -> np.ndarray:
    """Inner products of a CP model's fibers along its last mode, which one matrix product rebuilds."""
    *fixed, free = factors
    scores = []
    for start in range(0, keys.shape[1], batch):
        some = keys[:, start : start + batch].reshape(-1, len(fixed))
        fibers = math.prod(factor.take(rows, 0) for factor, rows in zip(fixed, some.T, strict=True)) @ free.T
        scores.append(np.vecdot(*fibers.reshape(2, -1, len(free))))
    return np.concatenate(scores)


def fiber_pairs(length: int, rank: int, order: int, pairs: int = 100_000, seconds: float = 0.3) -> Result:
    """Seconds for one pair of a CP model's fibers, within a batch, and for dtn's preprocessing."""
    import dtn

    factors = random_factors([1000] * (order - 1) + [length], rank)
    keys = np.random.default_rng(1).integers(1000, size=(2, pairs, order - 1))
    dtn.CP(None, random_factors([3] * order, 2)).similarity(0)  # imports are no preprocessing
    model, start = dtn.CP(None, factors), time.perf_counter()
    similarity = model.similarity(*range(order - 1))
    prepare = time.perf_counter() - start
    fast = best_time(lambda: similarity.pairs(*keys, "inner"), seconds) / pairs

    few = keys[:, : max(128, 3_000_000 // length)]
    expected = naive_pairs(factors, few, 32)
    np.testing.assert_allclose(similarity.pairs(*few, "inner"), expected, atol=1e-9 * abs(expected).max())
    batches = {32, 128, min(4096, max(8, 30_000 // length))}
    naive = min(best_time(lambda n=n: naive_pairs(factors, few, n), seconds / 3, 2) for n in batches)
    return {"fast": fast, "naive": naive / few.shape[1], "prepare": prepare}


def many_fiber_pairs(cases: list[tuple[int, int, int]]) -> Result:
    return {"times": [fiber_pairs(*case, pairs=30_000, seconds=0.05) for case in cases]}


def pairs_by_size(small: int, large: int, rank: int = 25, pairs: int = 100_000) -> Result:
    """Seconds for the same batch of pairs, in models whose three modes all have each size."""
    import dtn

    keys = np.random.default_rng(1).integers(small, size=(2, pairs, 2))
    models = [dtn.CP(None, random_factors([size] * 3, rank)).similarity(0, 1) for size in (small, large)]
    rounds = [[best_time(lambda m=m: m.pairs(*keys), 0.1) for m in models] for _ in range(3)]
    return dict(zip(("small", "large"), np.min(rounds, axis=0), strict=True))


def tucker_pairs(repeats: int) -> Result | None:
    """The best seconds, on the slowest process, for 2,048 pairs of fibers of a Tucker model of rank 40."""
    from dtn.parallel import launch
    from dtn.scaling.random_tucker import random_tucker
    from dtn.similarity.queries import Similarity

    group, seconds = launch.world(), []
    similarity = Similarity(random_tucker(40, 4, 1000, 0, group), range(3))
    keys = np.random.default_rng([0, 3]).integers(1000, size=(2, 2048, 3))
    for _ in range(repeats):
        group.sum(0)  # so that all start together
        start = time.perf_counter()
        similarity.pairs(*keys, "cosine")
        seconds.append(group.max(time.perf_counter() - start))
    return None if group.process else {"seconds": min(seconds)}


def top(measure: str, spread: float, counts: list[int], slices: int, rank: int, k: int = 10) -> Result:
    """Seconds for the exact top k of each count of queries, by dtn and by FAISS on dtn's embeddings.

    The slices' norms are log-normal with this `spread`, on top of those of normal rows.
    """
    import faiss

    import dtn

    factors = random_factors([slices, 100, 100], rank)
    factors[0] *= np.random.default_rng(1).lognormal(0, spread, (slices, 1))
    similarity = dtn.CP(None, factors).similarity(0)
    result: Result = {"faiss version": faiss.__version__}
    result["dtn index"] = best_time(lambda: similarity.top([0], k, measure), 0, 1)

    start = time.perf_counter()
    vectors = similarity.embed(np.arange(slices)).astype(np.float32)
    if measure == "cosine":
        faiss.normalize_L2(vectors)
    faiss.omp_set_num_threads(len(os.sched_getaffinity(0)))
    index = (faiss.IndexFlatL2 if measure == "euclidean" else faiss.IndexFlatIP)(vectors.shape[1])
    index.add(vectors)
    result["faiss index"] = time.perf_counter() - start

    for count in counts:
        keys, answers = np.random.default_rng(2).choice(slices, count, replace=False), {}

        def ours(keys: np.ndarray = keys, answers: Result = answers) -> None:
            answers["dtn"] = similarity.top(keys, k, measure)[0][:, :, 0]

        def theirs(keys: np.ndarray = keys, answers: Result = answers) -> None:
            answers["faiss"] = index.search(vectors[keys], k + 1)[1]  # it also finds the query itself

        result[f"dtn {count}"], result[f"faiss {count}"] = (
            best_time(ours, least=2),
            best_time(theirs, least=2),
        )
        shared = answers["dtn"][:, :, None] == answers["faiss"][:, None, :]
        result[f"agreement {count}"] = shared.any(axis=2).mean()
    return result


def streamed(side: int, rank: int) -> Result:
    """Seconds for one search among side ** 2 fibers."""
    import dtn

    similarity = dtn.CP(None, random_factors([side, side, 100], rank)).similarity(0, 1)
    return {"seconds": best_time(lambda: similarity.top([[0, 0]]), 0, 1)}


def neighbours_in_data(path: str, count: int) -> Result:
    """The ten nearest slices of the first mode by the data's cosines, for `count` random queries."""
    import scipy.sparse

    import dtn

    x = dtn.read(path)
    similarity = dtn.fit(x, 25, max_sweeps=10).similarity(0)
    rows, *others = x.columns
    queries = np.random.default_rng(0).choice(np.flatnonzero(np.bincount(rows)), count, replace=False)
    result = {"dtn": best_time(lambda: similarity.top(queries, 10, data=x), least=2)}

    start = time.perf_counter()
    _, columns = np.unique(np.ravel_multi_index(others, x.shape[1:]), return_inverse=True)
    matrix = scipy.sparse.csr_array((x.values, (rows, columns)))
    transposed = matrix.T.tocsr()
    norms = np.sqrt(np.bincount(rows, x.values**2)).clip(1e-100)
    result["scipy index"] = time.perf_counter() - start
    cosines = (matrix[queries] @ transposed).toarray() / norms[queries, None] / norms
    cosines[np.arange(count), queries] = -1
    tenth = np.sort(cosines)[:, -10, None]
    result["scipy"] = time.perf_counter() - start

    for name, data in (("recall", x), ("recall of the model", None)):
        found = similarity.top(queries, 10, data=data)[0][:, :, 0]
        result[name] = float(np.mean(np.take_along_axis(cosines, found, 1) >= tenth - 1e-9))
    return result
