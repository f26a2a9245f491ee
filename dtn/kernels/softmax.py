"""A softmax over each of some fibers, whose sum takes the fiber's own labels and a list of drawn ones.

Fibers come in batches that share their drawn labels: `logits[b, i, k]` belongs to fiber i of batch b and to
the label `drawn[b, k]`. Counted across the batches, fiber f has the entries from `starts[f]` to
`starts[f + 1]`. The last batch may have room for more fibers than there are.
"""

import math
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

LEAST_LOGIT = -40  # below a fiber's largest; smaller ones would give subnormal numbers, which are slow


@kernel
def own_logits(
    starts: Array, labels: Array, vectors: Array, rows: Array, draws: Any, logits: Array, out: Array
) -> None:
    """Give each entry's logit, and set it to minus infinity among the drawn ones, so that it counts once.

    `draws` holds the drawn labels, and the offsets and `LabelSampler.begins` from which they came.
    """
    size, count = logits.shape[1:]
    drawn, offsets, begins = draws
    for fiber in range(len(starts) - 1):
        batch, vector = fiber // size, vectors[fiber]
        for n in range(starts[fiber], starts[fiber + 1]):
            label = labels[n]
            place = math.ceil(begins[label] - offsets[batch])
            if place < count and drawn[batch, place] == label:
                logits[batch, fiber % size, place] = -np.inf
            row, total = rows[label], rows.dtype.type(0)
            for r in range(len(vector)):
                total += vector[r] * row[r]
            out[n] = total


@kernel
def shift(starts: Array, log_weights: Array, logits: Array, own: Array) -> None:
    """Add each drawn label's log weight to its logits, and make each fiber's largest logit zero."""
    size, least = logits.shape[1], logits.dtype.type(LEAST_LOGIT)
    tops = np.empty(16, logits.dtype)  # a lone running maximum would not be vectorised
    for fiber in range(len(starts) - 1):
        row, weights = logits[fiber // size, fiber % size], log_weights[fiber // size]
        mine, whole = own[starts[fiber] : starts[fiber + 1]], len(row) // 16 * 16
        tops[:] = mine.max()
        for k in range(len(row)):
            row[k] += weights[k]
        for first in range(0, whole, 16):
            part = row[first : first + 16]
            for k in range(len(part)):
                tops[k] = part[k] if part[k] > tops[k] else tops[k]
        top = tops[0]
        for k in range(16):
            top = max(top, tops[k])
        for k in range(whole, len(row)):
            top = max(top, row[k])
        for k in range(len(row)):
            row[k] = row[k] - top if row[k] - top > least else least
        for k in range(len(mine)):
            mine[k] -= top


@kernel
def to_slopes(starts: Array, counts: Array, powers: Array, own: Array) -> float:
    """Turn the drawn logits' exponentials, and the entries' logits, into slopes. Returns the loss."""
    size, loss = powers.shape[1], 0.0
    for fiber in range(powers.shape[0] * size):
        row = powers[fiber // size, fiber % size]
        if fiber >= len(starts) - 1:
            row[:] = 0
            continue
        total, events = powers.dtype.type(0), powers.dtype.type(0)
        for k in range(len(row)):
            total += row[k]
        for n in range(starts[fiber], starts[fiber + 1]):
            loss -= counts[n] * own[n]
            own[n] = np.exp(max(own[n], powers.dtype.type(LEAST_LOGIT)))
            total += own[n]
            events += counts[n]
        loss += events * np.log(total)
        scale = events / total
        for k in range(len(row)):
            row[k] *= scale
        for n in range(starts[fiber], starts[fiber + 1]):
            own[n] = scale * own[n] - counts[n]
    return loss


@kernel
def add_by_entry(
    starts: Array, labels: Array, slopes: Array, rows: Array, out: Array, to_labels: bool
) -> None:
    """For each entry, add its slope times its fiber's row to its label's, or the other way round."""
    width = min(rows.shape[1], out.shape[1])
    for fiber in range(len(starts) - 1):
        for n in range(starts[fiber], starts[fiber + 1]):
            label = np.int64(labels[n])
            source, target = (rows[fiber], out[label]) if to_labels else (rows[label], out[fiber])
            slope = slopes[n]
            for r in range(width):
                target[r] += slope * source[r]


@kernel
def sum_log_ranks(starts: Array, counts: Array, weights: Array, logits: Array, own: Array) -> float:
    """The sum of each count times the log of its entry's rank among the drawn labels, which win ties."""
    size, total = logits.shape[1], 0.0
    for fiber in range(len(starts) - 1):
        row, standing_for = logits[fiber // size, fiber % size], weights[fiber // size]
        for n in range(starts[fiber], starts[fiber + 1]):
            if counts[n]:
                ahead, level = logits.dtype.type(0), own[n]
                for k in range(len(row)):
                    ahead += standing_for[k] * logits.dtype.type(row[k] >= level)
                total += counts[n] * np.log1p(ahead)
    return total
