"""A tall padded matrix times a small one, in registers. BLAS would spend longer on copying the rows."""

# mypy does not know that Numba supplies the first argument of an intrinsic.
# mypy: disable-error-code="call-arg, var-annotated"

from typing import Any

import numpy as np

from dtn.arrays import CACHE_LINE, Array
from dtn.kernels.counts import dot
from dtn.kernels.jit import kernel
from dtn.kernels.registers import REGISTER_LINES, fma, load, store, zeros
from dtn.kernels.sizes import at_least

WORTH_COMPILING = 1 << 15  # rows


def tile_for(rows: Array) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The last two arguments of `multiply`, or None if the rows are too few or too wide for it."""
    together = min(2, REGISTER_LINES * CACHE_LINE // (rows.shape[1] * rows.itemsize))
    pays = together and at_least(len(rows), WORTH_COMPILING)
    return ((0,) * together, (0,) * rows.shape[1]) if pays else None


@kernel
def multiply(rows: Array, matrix: Array, together: Any, lanes: Any) -> float:
    """rows = rows[:, :len(matrix)] @ matrix. Returns the inner product of the old rows and the new.

    If `together` has two items, two rows share each load from the matrix.
    """
    inner, last, step = 0.0, np.uint64(len(rows) - 1), np.uint64(len(together))
    for i in range(np.uint64(0), np.uint64(len(rows)), step):
        j = min(i + np.uint64(1), last)
        first, second = zeros(rows, lanes), zeros(rows, lanes)
        for r in range(np.uint64(len(matrix))):
            line = load(matrix, r, 0, lanes)
            first, second = fma(rows[i, r], line, first), fma(rows[j, r], line, second)
        if len(together) > 1 and j != i:
            inner += dot(second, load(rows, j, 0, lanes))
            store(rows, j, 0, second)
        inner += dot(first, load(rows, i, 0, lanes))
        store(rows, i, 0, first)
    return inner
