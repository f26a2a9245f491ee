"""A CP model's values at a tensor's entries, and sums of squares by slice."""

# mypy does not know that Numba supplies the first argument of an intrinsic.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.counts import dot
from dtn.kernels.jit import kernel
from dtn.kernels.mttkrp import distance
from dtn.kernels.registers import load, prefetch, product


@kernel
def add_values(ids: Any, factors: Any, weights: Array, out: Array, column: int, lanes: Any) -> None:
    """out[n] += the terms of one panel of columns, at the rows factors[k][ids[k][n]]."""
    last, lead = np.uint64(len(out) - 1), distance(weights, lanes)
    scales = load(weights, 0, column, lanes)
    for n in range(np.uint64(len(out))):
        prefetch(factors, ids, min(n + lead, last), column, lanes)
        out[n] += dot(product(factors, ids, n, column, lanes), scales)


@kernel
def add_squares(ids: Array, data: Array, fitted: Array, sums: Array) -> None:
    """sums[ids[n]] += the squares of data[n], of fitted[n], and of their difference."""
    for n in range(len(ids)):
        sums[ids[n], 0] += data[n] * data[n]
        sums[ids[n], 1] += fitted[n] * fitted[n]
        sums[ids[n], 2] += (data[n] - fitted[n]) ** 2
