"""Moving rows between matrices whose padding may differ. The narrower one sets the width."""

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel


@kernel
def _move(matrix: Array, sources: Array, out: Array, targets: Array, add: bool) -> None:
    width = np.uint64(min(matrix.shape[1], out.shape[1]))
    for k in range(len(sources)):
        source, target = np.uint64(sources[k]), np.uint64(targets[k])
        if add:
            for r in range(width):
                out[target, r] += matrix[source, r]
        else:
            for r in range(width):
                out[target, r] = matrix[source, r]


def move_rows(
    matrix: Array, sources: Array | None, out: Array, targets: Array | None, add: bool = False
) -> None:
    """Copy, or add, `matrix[sources]` to `out[targets]`. None stands for every row, in order."""
    sources = np.arange(len(matrix), dtype=np.uint32) if sources is None else sources
    targets = np.arange(len(out), dtype=np.uint32) if targets is None else targets
    _move(matrix, sources.astype(np.uint32, copy=False), out, targets.astype(np.uint32, copy=False), add)
