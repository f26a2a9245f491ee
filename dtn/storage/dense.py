"""Writing a dense array in C order, each process one run of it, without anyone holding the whole."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.storage import shared_file
from dtn.storage.atomic import PathLike
from dtn.tensors.blocks import Box, box_at
from dtn.tensors.dense import DenseTensor

# Gives the values in a box. Every process calls it equally often, some with an empty box, so it may be
# collective. If it can fail on one process alone, it must raise inside `group.agreed()`.
BoxValues = Callable[[Box], Array]


def _own_boxes(shape: Sequence[int], entries: int, group: Group) -> list[Box]:
    """This process's run of the boxes that cover the shape in C order, padded with empty ones."""
    cuts = [threads.spans(n, entries // math.prod(shape[k + 1 :])) for k, n in enumerate(shape)]
    counts = list(map(len, cuts))
    cells = (np.unravel_index(number, counts) for number in group.share(math.prod(counts)))
    mine = [tuple(spans[k] for spans, k in zip(cuts, cell, strict=True)) for cell in cells]
    return mine + [(slice(0, 0),) * len(shape)] * (-(-math.prod(counts) // group.size) - len(mine))


def own_run(
    shape: Sequence[int], dtype: Any, group: Group, values_in: BoxValues
) -> tuple[Array, Iterator[Array]]:
    """Every process's count of bytes, and this one's chunks. Every process makes this call."""
    size = np.dtype(dtype).itemsize
    even_share = max(shared_file.BLOCK_BYTES // size, math.prod(shape) // group.size)
    boxes = _own_boxes(shape, min(shared_file.CHUNK_BYTES // size, even_share), group)
    entries = sum(math.prod(span.stop - span.start for span in box) for box in boxes)
    return group.counts(entries * size), (np.asarray(values_in(box), dtype) for box in boxes)


def _overlaps(mine: Array, theirs: Array) -> tuple[Array, list[Box]]:
    """The entries that a box shares with each of several, and those parts of it that are not empty.

    A box is its first and its last corner, as a (2, modes) array.
    """
    low = np.maximum(mine[0], theirs[:, 0])
    sizes = (np.minimum(mine[1], theirs[:, 1]) - low).clip(min=0)
    counts = sizes.prod(axis=1)
    return counts, [box_at((low[k] - mine[0]).tolist(), sizes[k].tolist()) for k in np.flatnonzero(counts)]


def values_of(x: DenseTensor) -> BoxValues:
    """Fetches any box of a tensor from the blocks that it lies in. Every process makes this call."""
    group, dtype = x.group, x.stored_type()
    if group.size == 1:
        return lambda box: x.block[box]
    blocks = group.concatenate(np.array([[x.offset, np.add(x.offset, x.block.shape)]], np.int64))

    def fetch(box: Box) -> Array:
        corners = np.array([[span.start for span in box], [span.stop for span in box]], np.int64)
        sent, parts = _overlaps(blocks[group.process], group.concatenate(corners[None]))
        with group.agreed():
            outgoing = np.concatenate([np.zeros(0, dtype), *(x.block[part].ravel() for part in parts)])
        arriving, parts = _overlaps(corners, blocks)
        arrived = np.split(group.exchange(outgoing, sent, arriving), np.cumsum(arriving[arriving > 0]))
        values = np.empty(corners[1] - corners[0], dtype)
        for part, flat in zip(parts, arrived, strict=False):
            values[part] = flat.reshape(values[part].shape)
        return values

    return fetch


def npy_header(shape: Sequence[int], dtype: Any) -> bytes:
    header = io.BytesIO()
    facts = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(shape)}
    np.lib.format.write_array_header_1_0(header, facts)
    return header.getvalue()


def write_npy(path: PathLike, shape: Sequence[int], dtype: Any, group: Group, values_in: BoxValues) -> None:
    """Write a .npy file, a few MB at a time on each process. Every process makes this call.

    An earlier file stays whole if this fails.
    """
    header = np.frombuffer(npy_header(shape, dtype), np.uint8)
    with shared_file.shared_file(path, group) as file:
        lengths, chunks = own_run(shape, dtype, group, values_in)
        lengths[0] += len(header)
        file.write(0, lengths, chain([header[:0] if group.process else header], chunks))
