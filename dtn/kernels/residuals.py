"""A CP model's values at a tensor's entries, and sums of squares by slice."""

# mypy does not know that Numba supplies the first argument of an intrinsic.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.counts import dot
from dtn.kernels.jit import kernel
from dtn.kernels.mttkrp import ONE, distance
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
    of_data = of_model = of_residual = 0.0
    for n in range(np.uint64(len(ids))):
        of_data += data[n] ** 2
        of_model += fitted[n] ** 2
        of_residual += (data[n] - fitted[n]) ** 2
        # A run of one id is summed in registers, since additions to one place in memory wait for each other.
        if n + ONE == len(ids) or ids[n + ONE] != ids[n]:
            sums[ids[n], 0] += of_data
            sums[ids[n], 1] += of_model
            sums[ids[n], 2] += of_residual
            of_data = of_model = of_residual = 0.0


@kernel
def line_squares(data: Array, fitted: Array, by_row: Array, by_column: Array) -> None:
    """Add the squares of a matrix to row 0 of each of the sums, and those of its residual to row 1."""
    for i in range(len(data)):
        whole = missed = 0.0
        for j in range(data.shape[1]):
            value = np.float64(data[i, j])
            residual = value - fitted[i, j]
            whole += value * value
            missed += residual * residual
            by_column[0, j] += value * value
            by_column[1, j] += residual * residual
        by_row[0, i] += whole
        by_row[1, i] += missed
