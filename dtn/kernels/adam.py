"""One step of Adam with Nesterov's momentum, on rows that are also pulled towards a centre."""

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

MOMENTUM, MEMORY = 0.7, 0.9  # what a step keeps of the slopes' running mean, and of their mean square
SMALLEST_SLOPE = 1e-8  # below this, a step is no longer as long as the rate


@kernel
def step_rows(
    rows: Array,
    slopes: Array,
    means: Array,
    squares: Array,
    weights: Array,
    columns: Array,
    number: int,
    floor: float,
) -> None:
    """Replace `slopes` by the rows after step `number`, counted from 1. No value goes below `floor`.

    `columns` holds each column's pull, centre and rate. The penalty's slope is the row's weight, times the
    pull, times the distance from the centre.
    """
    real, pulls, centres, rates = rows.dtype.type, columns[0], columns[1], columns[2]
    of_mean, of_square = real(1 / (1 - MOMENTUM ** (number + 1))), real(1 / (1 - MEMORY**number))
    for i in range(len(rows)):
        row, out, mean, square, weight = rows[i], slopes[i], means[i], squares[i], weights[i]
        for r in range(len(rates)):
            slope = out[r] + weight * pulls[r] * (row[r] - centres[r])
            slope = slope if abs(slope) > real(1e-15) else real(0)  # its square would be subnormal
            mean[r] = real(MOMENTUM) * mean[r] + real(1 - MOMENTUM) * slope
            square[r] = real(MEMORY) * square[r] + real(1 - MEMORY) * slope * slope
            ahead = (real(MOMENTUM) * mean[r] + real(1 - MOMENTUM) * slope) * of_mean
            value = row[r] - rates[r] * ahead / (np.sqrt(square[r] * of_square) + real(SMALLEST_SLOPE))
            out[r] = real(floor) if value < real(floor) else value
