"""A smaller sparse tensor with the same CP structure: the entries in a random choice of slices.

A slice is kept with a chance in proportion to its squared norm, and divided by the root of that chance.
So heavy slices are all kept as they are, and a few light ones stand for the rest.
"""

from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.kernels.columns import sift
from dtn.layouts.numbering import numbered_column
from dtn.layouts.sparse import SparseSource
from dtn.networks.core import Core, find
from dtn.parallel import threads
from dtn.parallel.routing import scramble
from dtn.tensors.sparse import SparseTensor

SHARE = 0.2  # of the tensor's squared norm, that the kept entries had before they were scaled
MOST_SCALE = 1.7  # with no limit, a single entry in three light slices could outweigh a component
PIECE = 1 << 16  # so that an entry's place in one takes 16 bits


class SliceSample(NamedTuple):
    """`scales[mode]` holds what each kept slice was multiplied by, and is the same on every process."""

    x: SparseTensor
    scales: list[Core]


def _scales(drawn: Array, seed: int) -> list[Core]:
    """Half of the nonzeros `drawn` by their squares weigh the slices, and half test what is kept."""
    weighing, testing = drawn[::2], drawn[1::2]
    slices, needed = [], np.zeros(len(testing))
    for mode in range(drawn.shape[1]):
        positions, counts = np.unique(weighing[:, mode], return_counts=True)
        # A slice's chance is its count times a common rate, so it is kept from this rate on.
        rates = scramble(positions, seed + mode) / 2.0**64 / counts
        rows, found = find(positions, testing[:, mode])
        needed = np.maximum(needed, np.where(found, rates[rows], 1))
        slices.append((positions, counts, rates))
    rate = np.quantile(needed, SHARE)
    return [
        Core(np.clip((rate * counts[rates <= rate]) ** -0.5, 1, MOST_SCALE), positions[rates <= rate])
        for positions, counts, rates in slices
    ]


def slice_sample(source: SparseSource, drawn: Array, seed: int) -> SliceSample:
    """`drawn` has this process's coordinates of a probe. Every process makes this call."""
    x, scales = source.x, _scales(source.group.concatenate(drawn), seed)
    columns = [numbered_column(x, mode) for mode in range(len(x.shape))]
    by_id = [scale.local_rows(column.table) for scale, column in zip(scales, columns, strict=True)]
    is_kept = tuple(scale > 0 for scale in by_id)

    def sifted(span: slice) -> Array:
        places = np.arange(span.stop - span.start, dtype=np.uint16)
        for column, marks in zip(columns, is_kept, strict=True):
            places = places[: sift(column.codes[span], marks, places)]
        return places.copy()

    spans = threads.spans(len(x.coded_values), PIECE)
    kept = threads.each(sifted, spans)
    starts = np.cumsum([0, *map(len, kept)])
    values, positions = np.empty(starts[-1]), [np.empty(starts[-1], column.table.dtype) for column in columns]

    def fill(piece: int) -> None:
        entries, out = kept[piece] + np.int64(spans[piece].start), slice(*starts[piece : piece + 2])
        values[out] = x.coded_values[entries]
        for column, scale, found in zip(columns, by_id, positions, strict=True):
            ids = column.codes.take(entries).astype(np.int64)
            values[out] *= scale.take(ids)
            found[out] = column.table.take(ids)

    threads.each(fill, range(len(spans)))
    return SliceSample(SparseTensor.from_sorted(positions, values, x.axes, x.group), scales)
