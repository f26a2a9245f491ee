"""Moving rows between matrices whose padding may differ. The narrower one sets the width."""

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel


@kernel
def take_rows(matrix: Array, rows: Array, out: Array) -> None:
    for k in range(len(rows)):
        row = np.uint64(rows[k])
        for r in range(min(matrix.shape[1], out.shape[1])):
            out[k, r] = matrix[row, r]


@kernel
def add_rows(matrix: Array, rows: Array, out: Array) -> None:
    for k in range(len(rows)):
        row = np.uint64(rows[k])
        for r in range(min(matrix.shape[1], out.shape[1])):
            out[row, r] += matrix[k, r]
