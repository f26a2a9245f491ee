"""Gram matrices of design matrices, kept as Kronecker products where they are such, and their inverses."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, contract, primed
from dtn.parallel.tall_qr import cholesky_pair

MOST_INFLATION = 1e8  # below this, no direction of a Gram matrix is near the level of rounding


def spectrum(gram: Array) -> tuple[Array, Array, Array]:
    """(norms, values, vectors) with gram = (norms * vectors) diag(values) (norms * vectors)ᵀ.

    Columns are scaled to unit norm first, so that a small component is not taken for a dependent
    one. Directions at the level of rounding are dropped.
    """
    norms = np.sqrt(np.maximum(gram.diagonal(), 0))[:, None]
    norms[norms < 1e-150] = np.inf
    values, vectors = np.linalg.eigh(gram / norms / norms.T)
    kept = values > values.max(initial=0) * np.finfo(float).eps * (4 + len(gram))
    return norms, values[kept], vectors[:, kept]


def whitener(gram: Array) -> Array:
    """W such that M W is an orthonormal basis of M, for gram = MᵀM. So W Wᵀ inverts the Gram matrix."""
    if np.abs(gram - (identity := np.eye(len(gram)))).max(initial=0) < 1e-13:
        return identity
    norms, values, vectors = spectrum(gram)
    return vectors / np.sqrt(values) / norms


def inverse(gram: Array, ridge: float = 0.0) -> Array:
    gram = gram + ridge * np.eye(len(gram))
    _, root, inflation = cholesky_pair(gram)
    if not inflation < MOST_INFLATION:
        root = whitener(gram)
    return root @ root.T


def stand_in(gram: Array) -> Array:
    """As few rows as possible that have this Gram matrix."""
    norms, values, vectors = spectrum(gram)
    return (np.where(np.isfinite(norms), norms, 0) * vectors * np.sqrt(values)).T


@dataclass(frozen=True)
class Gram:
    """The Kronecker product of one matrix for each group of the bonds."""

    bonds: str
    ranks: dict[str, int]
    parts: list[tuple[str, Array]]

    def _shape(self, bonds: str) -> list[int]:
        return [self.ranks[bond] for bond in bonds]

    @cached_property
    def matrix(self) -> Array:
        operands = [
            (part.reshape(self._shape(bonds) * 2), bonds + primed(bonds)) for bonds, part in self.parts
        ]
        width = math.prod(self._shape(self.bonds))
        return contract(operands, self.bonds + primed(self.bonds)).reshape(width, width)

    def _times(self, rows: Array, matrices: list[Array]) -> Array:
        operands = [(rows.reshape(len(rows), *self._shape(self.bonds)), BATCH + self.bonds)]
        for (bonds, _), matrix in zip(self.parts, matrices, strict=True):
            operands.append((matrix.reshape(self._shape(bonds) * 2), bonds + primed(bonds)))
        return contract(operands, BATCH + primed(self.bonds)).reshape(rows.shape)

    def times(self, rows: Array, ridge: float = 0.0) -> Array:
        """rows (Gram + ridge)."""
        product = self._times(rows, [part.astype(rows.dtype) for _, part in self.parts])
        return product + ridge * rows if ridge else product

    @cached_property
    def _inverses(self) -> list[Array]:
        return [inverse(part) for _, part in self.parts]

    @cached_property
    def _eigen(self) -> tuple[Array, list[Array]]:
        pairs = [np.linalg.eigh(part) for _, part in self.parts]
        spectra = [
            (values.clip(0).reshape(self._shape(b)), b)
            for (b, _), (values, _) in zip(self.parts, pairs, strict=True)
        ]
        return contract(spectra, self.bonds).ravel(), [vectors for _, vectors in pairs]

    def solve(self, rows: Array, ridge: float = 0.0) -> Array:
        """rows (Gram + ridge)⁻¹, without forming the product."""
        if not ridge:
            return self._times(rows, self._inverses)
        values, bases = self._eigen
        return self._times(self._times(rows, bases) / (values + ridge), [basis.T for basis in bases])
