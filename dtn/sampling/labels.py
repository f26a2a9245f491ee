"""Drawing the labels that stand in for all of a long mode in a softmax's sum. Nothing here is collective."""

import numpy as np

from dtn.arrays import Array

FLATTENING = 0.75  # a label is drawn in proportion to its count, to this power


def _chances(sizes: Array, count: int) -> Array:
    """Chances in proportion to the sizes, as far as none exceeds one, that add up to `count`."""
    largest = -np.sort(np.partition(-sizes, count)[:count])
    others = sizes.sum() - np.cumulative_sum(largest[:-1], include_initial=True)
    scales = (count - np.arange(count)) / others  # if so many of the largest are certain
    return np.minimum(1, sizes * scales[np.argmax(scales * largest <= 1)])


class LabelSampler:
    """Draws `count` distinct labels of those at hand, or all of them if there are no more.

    A drawn label's weight is one over its chance, so weighted sums are unbiased. `at_hand` is the chance
    that a label is among those to draw from at all.
    """

    def __init__(self, totals: Array, at_hand: Array, count: int, dtype: str) -> None:
        self.count, self.takes_all = min(count, len(totals)), count >= len(totals)
        chances = np.ones(len(totals)) if self.takes_all else _chances(totals**FLATTENING / at_hand, count)
        self.begins = np.cumulative_sum(chances, include_initial=True)[:-1]
        self.log_weights = -np.log(chances * at_hand).astype(dtype)

    def offsets(self, batches: int, rng: np.random.Generator) -> Array:
        """Evenly spread, so that over many batches even a rare label gets about its share of the draws."""
        return (rng.permutation(batches) + rng.random()) / max(1, batches)

    def draw(self, offsets: Array) -> Array:
        """For each offset, ascending labels: those at unit steps along the running sum of the chances."""
        order, drawn = np.argsort(offsets), np.empty((len(offsets), self.count), np.uint32)
        points = np.arange(self.count)[:, None] + offsets[order]  # ascending, which halves the searches' time
        drawn[order] = np.searchsorted(self.begins[1:], points, "right").T
        return drawn
