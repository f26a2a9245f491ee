"""Products with the unfolding A of a sparse tensor. Fiber f has the nonzeros starts[f] to starts[f + 1]."""

from dtn.arrays import Array
from dtn.kernels.jit import kernel


@kernel
def gather_fibers(starts: Array, ids: Array, values: Array, rows: Array, out: Array) -> None:
    """out += Aᵀ rows."""
    for f in range(len(out)):
        for n in range(starts[f], starts[f + 1]):
            value, i = values[n], ids[n]
            for r in range(out.shape[1]):
                out[f, r] += value * rows[i, r]


@kernel
def scatter_fibers(starts: Array, ids: Array, values: Array, rows: Array, out: Array) -> None:
    """out += A rows."""
    for f in range(len(rows)):
        for n in range(starts[f], starts[f + 1]):
            value, i = values[n], ids[n]
            for r in range(rows.shape[1]):
                out[i, r] += value * rows[f, r]
