"""Tensors for the contestants, generated or read without dtn."""

from typing import Any

import numpy as np


def write_sparse(path: str, shape: list[int], nnz: int, skew: float = 1.0) -> dict[str, Any]:
    """A `.tns` file with no repeats or empty slices; slice k has weight k^-skew, in shuffled order."""
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    names = [str(mode) for mode in range(len(shape))]
    laws = [rng.permutation(np.arange(1, size + 1.0) ** -skew) for size in shape]
    table = pa.table({name: np.empty(0, np.int64) for name in names})
    while len(table) < nnz:
        count = max(nnz // 4, 2 * (nnz - len(table)) - nnz)
        drawn = pa.table([rng.choice(len(law), count, p=law / law.sum()) for law in laws], names)
        table = pa.concat_tables([table, drawn]).group_by(names, use_threads=False).aggregate([])
    coords = [np.unique(column.to_numpy()[:nnz], return_inverse=True)[1] + 1 for column in table.columns]
    table = pa.table([*coords, rng.integers(1, 6, nnz)], [*names, "value"])
    pa.csv.write_csv(table, path, pa.csv.WriteOptions(include_header=False, delimiter=" "))
    return {}


def write_dense(path: str, shape: list[int]) -> dict[str, Any]:
    """A 3-way Tucker model of ranks 40 whose core decays, plus 5% noise."""
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, 40)) / np.arange(1, 41) for size in shape]
    core = rng.standard_normal((40, 40, 40))
    array = np.einsum("abc,ia,jb,kc->ijk", core, *factors, optimize=True)
    noise = 0.05 * np.linalg.norm(array) / np.sqrt(array.size)
    array = np.ascontiguousarray(array)
    for plane in array:
        plane += noise * rng.standard_normal(plane.shape)
    np.save(path, array)
    return {}


def write_raw(path: str, source: str) -> dict[str, Any]:
    """An .npy file's values without its header."""
    np.load(source, mmap_mode="r").tofile(path)
    return {}


def read_sparse(path: str) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """0-based coordinates, values and shape."""
    import pandas as pd

    table = pd.read_csv(path, sep=" ", header=None)
    coords = np.ascontiguousarray(table.iloc[:, :-1].to_numpy()) - 1
    return coords, table.iloc[:, -1].to_numpy(float, copy=True), tuple(int(n) + 1 for n in coords.max(axis=0))


def function(coords: np.ndarray) -> np.ndarray:
    """The tensor that is given on demand: smooth, but of no small exact rank."""
    scaled = coords / 20.0
    return np.cos(np.sqrt(1 + (scaled * scaled).sum(axis=1))) + np.sin(scaled[:, 0] * scaled[:, 1] / 4)


def is_sparse(problem: dict[str, Any]) -> bool:
    return problem.get("path", "").endswith(".tns")


def as_array(problem: dict[str, Any]) -> np.ndarray:
    """A problem's tensor in float64, with NaN for its hidden entries."""
    if shape := problem.get("function"):
        return function(np.indices(shape).reshape(len(shape), -1).T).reshape(shape)
    if is_sparse(problem):
        coords, values, shape = read_sparse(problem["path"])
        array = np.zeros(shape)
        array[tuple(coords.T)] = values
        return array
    array = np.ascontiguousarray(np.load(problem["path"]), dtype=float)
    if "hidden" in problem:
        array[np.random.default_rng(0).random(array.shape) < problem["hidden"]] = np.nan
    return array
