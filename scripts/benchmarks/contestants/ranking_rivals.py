"""The rivals on the ranking tasks. Each picks its setting on a validation split, and is then run once."""

from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
import ranking_tasks as tasks
from scipy import sparse
from scipy.sparse.linalg import svds


def _tuned(run: Callable[..., dict], settings: Iterable[tuple], metric: str, *where) -> dict:
    """`run(task, *setting)` gives the figures. `where` holds the task's name, the folder and the seed."""
    validation = tasks.task(*where, validation=True)
    best = max(settings, key=lambda setting: run(validation, *setting)[metric])
    return {"setting": best} | run(tasks.task(*where), *best)


def implicit_als(data: str, seed: int, rank: int) -> dict:
    """`seconds` is for the fewest iterations that reach 99% of the recall of its default 15."""
    from implicit.als import AlternatingLeastSquares

    def run(task: tasks.Task, confidence: float, ridge: float, iterations: int = 15) -> dict:
        matrix = sparse.csr_matrix((1 + confidence * task.values, task.train.T), task.shape, np.float32)
        model = AlternatingLeastSquares(rank, ridge, iterations=iterations, random_state=seed)
        began = tasks.clocks()
        model.fit(matrix, show_progress=False)
        seconds = {"seconds": (tasks.clocks() - began).tolist(), "iterations": iterations}
        return (
            tasks.figures(task, lambda users: model.user_factors[users[:, 0]] @ model.item_factors.T)
            | seconds
        )

    found = _tuned(run, product((0.3, 1, 3), (10, 20, 40, 80)), "recall", "ratings", data, seed)
    task, level = tasks.task("ratings", data, seed), 0.99 * found["recall"]
    shorter = (run(task, *found["setting"], iterations) for iterations in range(1, 16))
    first = next(each for each in shorter if each["recall"] >= level)
    return found | {"level": level, "seconds": first["seconds"], "iterations": first["iterations"]}


def popular_tags(data: str, seed: int) -> dict:
    """A mixture of the user's and the artist's commonest tags."""

    def run(task: tasks.Task, share: float) -> dict:
        def shares(mode: int, queries: np.ndarray) -> np.ndarray:
            shape = task.shape[mode], task.shape[2]
            counts = sparse.csr_matrix((task.values, task.train[:, [mode, 2]].T), shape).toarray()
            return (counts / counts.max(axis=1, keepdims=True).clip(1))[queries[:, mode]]

        return tasks.figures(
            task, lambda queries: share * shares(0, queries) + (1 - share) * shares(1, queries)
        )

    return _tuned(run, product(np.arange(1, 10) / 10), "f1", "tags", data, seed)


def _bpr_epoch(entries, known, negatives, factors, rate, ridge) -> None:
    """Each entry's tag is raised above one drawn tag that its post lacks."""
    for n in range(len(entries)):
        tag, other = entries[n, 2], negatives[n]
        if known[entries[n, 3], other]:
            continue
        margin = 0.0
        for side in range(2):
            own, tags = factors[side][entries[n, side]], factors[2 + side]
            for r in range(len(own)):
                margin += own[r] * (tags[tag, r] - tags[other, r])
        slope = 1 / (1 + np.exp(margin))
        for side in range(2):
            own, tags = factors[side][entries[n, side]], factors[2 + side]
            for r in range(len(own)):
                old = own[r]
                own[r] += rate * (slope * (tags[tag, r] - tags[other, r]) - ridge * old)
                tags[tag, r] += rate * (slope * old - ridge * tags[tag, r])
                tags[other, r] -= rate * (slope * old + ridge * tags[other, r])


def bpr_pitf(data: str, seed: int, rank: int, epochs: int = 150) -> dict:
    """PITF by Bayesian personalised ranking, the method that it was published with."""
    import numba

    epoch = numba.njit(_bpr_epoch, fastmath=True)

    def run(task: tasks.Task, ridge: float) -> dict:
        rng, posts = np.random.default_rng(seed), np.unique(task.train[:, :2], axis=0, return_inverse=True)[1]
        entries, known = (
            np.column_stack([task.train, posts]),
            np.zeros((posts.max() + 1, task.shape[2]), bool),
        )
        known[posts, task.train[:, 2]] = True
        factors = tuple(rng.normal(0, 0.01, (size, rank)) for size in (*task.shape, task.shape[2]))
        for _ in range(epochs):
            negatives = rng.integers(task.shape[2], size=len(entries))
            epoch(entries[rng.permutation(len(entries))], known, negatives, factors, 0.05, ridge)
        return tasks.figures(
            task, lambda queries: sum(factors[n][queries[:, n]] @ factors[2 + n].T for n in (0, 1))
        )

    return _tuned(run, product((5e-5, 1e-3, 5e-3)), "f1", "tags", data, seed)


def pykeen_complex(name: str, data: str, seed: int, rank: int, epochs: int = 100) -> dict:
    """ComplEx with `rank` real numbers in a row, a softmax over every entity, and a penalty of cubes.

    `seconds` is the training time up to the check at which the validation MRR was best.
    """
    import torch
    from pykeen.models import ComplEx
    from pykeen.training import LCWATrainingLoop
    from pykeen.triples import CoreTriplesFactory

    validation, task = (tasks.task(name, data, seed, validation) for validation in (True, False))
    triples, checks = CoreTriplesFactory.create(torch.tensor(task.train)), []
    for weight in (0.01, 0.1, 1.0):
        model = ComplEx(
            triples_factory=triples,
            embedding_dim=rank // 2,
            loss="crossentropy",
            entity_initializer="xavier_normal",
            relation_initializer="xavier_normal",
            regularizer_kwargs={"weight": weight, "p": 3.0, "normalize": False},
            random_seed=seed,
        )
        loop = LCWATrainingLoop(
            model=model,
            triples_factory=triples,
            optimizer="adam",
            optimizer_kwargs={"lr": 0.02},
            automatic_memory_optimization=False,
        )
        seconds = np.zeros(2)

        def scores(queries: np.ndarray, model: ComplEx = model) -> np.ndarray:
            return model.predict_t(torch.tensor(queries)).detach().numpy()

        for done in range(10, epochs + 1, 10):
            began = tasks.clocks()
            loop.train(
                triples_factory=triples,
                num_epochs=done,
                batch_size=256,
                continue_training=done > 10,
                use_tqdm=False,
                pin_memory=False,
            )
            seconds += tasks.clocks() - began
            check = {"seconds": seconds.tolist(), "setting": [weight, done]}
            checks.append((tasks.figures(validation, scores)["mrr"], tasks.figures(task, scores) | check))
    return max(checks, key=lambda check: check[0])[1]


def ppmi_svd(data: str, rank: int) -> dict:
    """Each word against its left and right neighbours. The setting is chosen on SimLex-999."""
    coords, logs, words = tasks.trigrams(data)
    tried = []
    for values, smoothing in product((logs, np.expm1(logs)), (0.75, 1)):
        counts = sparse.csr_array((np.tile(values, 2), tasks.pairs(coords))).tocoo()
        rows, columns = counts.sum(axis=1), counts.sum(axis=0) ** smoothing
        counts.data = np.log(counts.data * columns.sum() / rows[counts.row] / columns[counts.col]).clip(0)
        left, singular, _ = svds(counts.tocsr().astype(np.float32), rank, random_state=0)
        for power in (0, 0.5, 1):
            vectors = left * singular**power
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
            tried.append(tasks.agreement(data, words, lambda a, b, v=vectors: np.vecdot(v[a], v[b])))
    return max(tried, key=lambda found: found["simlex999"])
