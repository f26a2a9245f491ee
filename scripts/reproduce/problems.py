"""Least-squares problems whose answers are known without forming the design matrix."""

from functools import reduce

import numpy as np

import dtn
from dtn.arrays import Array


def spiky(rng: np.random.Generator, size: int, rank: int) -> Array:
    """Gaussian, with unit columns, and then 1% of the entries multiplied by 10."""
    factor = rng.standard_normal((size, rank))
    factor /= np.linalg.norm(factor, axis=0)
    return factor * np.where(rng.random(factor.shape) < 0.01, 10, 1)


class Chain:
    """The design matrix of one core of CP or a ring, with a Kronecker product as the right-hand side.

    `cores` are the other cores: (size, rank) for CP, or (rank, size, rank) for a ring.
    """

    def __init__(self, cores: list[Array], rng: np.random.Generator) -> None:
        self.is_cp, rank = cores[0].ndim == 2, cores[0].shape[-1]
        self.slices = cores if self.is_cp else [core.transpose(1, 0, 2) for core in cores]
        self.vectors = [rng.standard_normal(len(slices)) for slices in self.slices]
        self.join = np.multiply if self.is_cp else np.matmul
        if self.is_cp:
            self.model = dtn.CP(np.ones(rank), [np.ones((1, rank)), *cores])
            self.gram = reduce(np.multiply, [core.T @ core for core in cores])
        else:
            self.model = dtn.TensorRing([np.ones((rank, 1, rank)), *cores])
            doubled = [np.einsum("aib,cid->acbd", core, core).reshape(rank**2, -1) for core in cores]
            self.gram = reduce(np.matmul, doubled).reshape([rank] * 4).swapaxes(1, 2).reshape(rank**2, -1)
        sums = [np.tensordot(*pair, 1) for pair in zip(self.vectors, self.slices, strict=True)]
        self.right = reduce(self.join, sums).ravel()
        self.squares = np.prod([vector @ vector for vector in self.vectors])

    def residual(self, solution: Array) -> float:
        return np.sqrt(self.squares - 2 * solution @ self.right + solution @ self.gram @ solution)

    def trial(self, sampler: str, samples: int, seed: int) -> tuple[float, float]:
        """One draw's distortion of an orthonormal basis, and its solve's residual over the optimum."""
        indices, probabilities = dtn.sample_rows(self.model, 0, samples, sampler=sampler, seed=seed)

        def taken(arrays: list[Array]) -> list[Array]:
            return [array[column] for array, column in zip(arrays, indices.T, strict=True)]

        weights = (samples * probabilities) ** -0.5
        rows = reduce(self.join, taken(self.slices)).reshape(samples, -1) * weights[:, None]
        solution = np.linalg.lstsq(rows, np.prod(taken(self.vectors), axis=0) * weights)[0]
        distortion = np.linalg.cond(rows @ np.linalg.inv(np.linalg.cholesky(self.gram)).T)
        return distortion, self.residual(solution) / self.residual(np.linalg.solve(self.gram, self.right))
