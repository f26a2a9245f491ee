"""dtn on the ranking tasks."""

import math
from dataclasses import replace

import numpy as np
import ranking_tasks as tasks

import dtn


def _tensor(task: tasks.Task, coords: np.ndarray, values: np.ndarray | None = None) -> dtn.SparseTensor:
    """Coordinates with fewer columns lack the middle mode."""
    modes = [*range(coords.shape[1] - 1), len(task.shape) - 1]
    x = dtn.SparseTensor(
        coords, np.ones(len(coords)) if values is None else values, np.take(task.shape, modes)
    )
    x.axes = tuple(replace(axis, name=f"m{mode}") for axis, mode in zip(x.axes, modes, strict=True))
    return x


def _fitted(task: tasks.Task, **options) -> dict:
    x = _tensor(task, task.train, task.values)
    began = tasks.clocks()
    model = dtn.fit(x, loss="softmax", target=len(task.shape) - 1, **options)
    seconds = (tasks.clocks() - began).tolist()
    found = model.evaluate(_tensor(task, task.hits), top=task.top, seen=_tensor(task, task.seen))
    run = {"seconds": seconds, "sweeps": model.run.sweeps, "ridge": model.run.ridge}
    return tasks.with_f1(found) | run | {"baseline": tasks.with_f1(found.baseline)}


def default(name: str, data: str, seed: int, **options) -> dict:
    task = tasks.task(name, data, seed)
    _fitted(task, **options | {"seed": seed, "max_sweeps": 1})  # loads the kernels
    return _fitted(task, seed=seed, **options)


def time_to(name: str, data: str, seed: int, metric: str, level: float, **options) -> dict:
    """The first fit that reaches the level, of those with more and more sweeps."""
    task = tasks.task(name, data, seed)
    for sweeps in (*range(1, 16), *range(16, 101, 4)):
        if (found := _fitted(task, seed=seed, max_sweeps=sweeps, tol=0, **options))[metric] >= level:
            return _fitted(task, seed=seed, max_sweeps=sweeps, tol=0, **options)
    return found | {"seconds": [None, math.nan]}


def words(data: str, seed: int, as_pairs: bool = False, **options) -> dict:
    coords, values, vocabulary = tasks.trigrams(data)
    x = dtn.SparseTensor(coords, values, [len(vocabulary)] * 3)
    if as_pairs:
        counts = np.tile(np.expm1(values), 2)
        x = dtn.SparseTensor(np.column_stack(tasks.pairs(coords)[::-1]), counts).mapped(np.log1p)
    model = dtn.fit(x, loss="softmax", target=1, seed=seed, **options)
    return tasks.agreement(data, vocabulary, model.similarity(1).pairs) | {"ridge": model.run.ridge}


def growth(labels: int, entries: int, sweeps: int, **options) -> dict:
    """Seconds for a sweep on random entries, half of which fall on a few popular labels."""
    rng = np.random.default_rng(0)
    popular = (labels ** rng.random(entries)).astype(int) - 1
    targets = np.where(np.arange(entries) % 2, popular, np.arange(entries) // 2 % labels)
    coords = np.stack([rng.integers(entries // 20, size=entries), targets], axis=1)
    x = dtn.SparseTensor(coords, np.ones(entries))
    run = dtn.fit(x, loss="softmax", target=1, max_sweeps=sweeps, **options).run
    return {"sweep": float(np.median(np.diff([entry.seconds for entry in run.history])))}
