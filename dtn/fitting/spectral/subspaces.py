"""What the SVDs of dense and sparse unfoldings share: where to cut, and subspace iteration."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import product
from dtn.parallel.group import Group
from dtn.parallel.tall_qr import tall_qr

SPARE = 10  # columns beyond the rank, in a sketch or a subspace iteration
QUICK_STEPS, MOST_STEPS = 3, 100  # of subspace iteration
SAMPLED_LINES = 64  # for each vector; estimated vectors lose about one part in so many more than exact ones


@dataclass(frozen=True)
class Cut:
    """Keep `rank` vectors or, without one, the fewest that lose at most `loss` of the squared norm."""

    rank: int | None = None
    loss: float = 0.0
    quick: bool = False  # nearly leading vectors will do
    seed: int = 0
    most_doubles: float = math.inf  # a projection with more entries is rounded to float32
    lines: int = SAMPLED_LINES

    def count(self, squares: Array, unseen: float = 0.0) -> int:
        """How many of the descending squared singular values to keep. `unseen` is the sum of any others."""
        if self.rank is not None:
            return min(self.rank, len(squares))
        return max(1, int((unseen + np.cumsum(squares[::-1]) > self.loss).sum()))


def gram_spectrum(gram: Array) -> tuple[Array, Array]:
    """(descending eigenvalues, their vectors)."""
    values, vectors = np.linalg.eigh(gram)
    return values[::-1].clip(0), vectors[:, ::-1]


def iterate(
    times: Callable[[Array], Array], start: Array, rank: int, steps: int, group: Group
) -> tuple[Array, Array]:
    """Subspace iteration with a Gram matrix, on rows that `group` shares: (squares, vectors)."""
    image, captured = start, 0.0
    for _ in range(steps):
        basis = tall_qr(group, image)[0]
        image = times(basis)
        squares, mixing = gram_spectrum(group.sum(product(basis.T, image)))
        before, captured = captured, squares[:rank].sum()
        if captured - before <= 1e-9 * captured:
            break
        image = product(image, np.ascontiguousarray(mixing))  # nearly orthogonal columns have a cheap QR
    return squares, product(basis, np.ascontiguousarray(mixing))
