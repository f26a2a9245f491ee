"""How many candidates come before a given one in a ranking."""

from dtn.arrays import Array
from dtn.kernels.jit import kernel

TIE = 2.0**-36  # scores this close, relative to their size, differ only by rounding


@kernel
def count_ahead(scores: Array, queries: Array, levels: Array, cuts: Array, out: Array) -> None:
    """Add to out[n] how many of scores[queries[n]] beat levels[n]. A tie does so only before cuts[n]."""
    for n in range(len(queries)):
        before, after = scores[queries[n], : cuts[n]], scores[queries[n], cuts[n] :]
        low, high = levels[n] - TIE * abs(levels[n]), levels[n] + TIE * abs(levels[n])
        count = 0
        for k in range(len(before)):
            count += before[k] >= low
        for k in range(len(after)):
            count += after[k] > high
        out[n] += count
