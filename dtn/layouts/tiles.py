"""Contracting a large array a tile at a time, so that it is never copied whole or widened to float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dtn.arrays import Array
from dtn.kernels import blocked
from dtn.networks.contraction import Operand, arranged, contract, only, product, without
from dtn.parallel import threads
from dtn.tensors.blocks import boxes, memory_order

TILE_ENTRIES = 1 << 19
TILE_DEPTH = 1 << 11  # entries that a tile sums into each of its results, which repays adding them up
NARROW = 48  # a product whose three sizes are all above this is left to BLAS
FEWEST_ENTRIES = 1 << 16  # of an operand or the result, to repay the set-up of the kernel


def _flat_rows(stack: Array) -> tuple[Array, Array]:
    """The memory under some matrices, as one column, and where each of their rows begins in it."""
    matrix, row, _ = np.array(stack.strides) // stack.itemsize
    starts = matrix * np.arange(stack.shape[0])[:, None] + row * np.arange(stack.shape[1])
    shape = starts[-1, -1] + stack.shape[2], 1
    return as_strided(stack, shape, (stack.itemsize,) * 2, writeable=False), starts


def _suits_kernel(a: Array, b: Array) -> bool:
    (rows, inner), columns = a.shape, b.shape[-1]
    if min(rows, inner, columns) > NARROW or max(a.size, b.size, rows * b.size // inner) < FEWEST_ENTRIES:
        return False
    if not a.dtype == b.dtype == np.float64:
        return False
    if a.size > b.size:
        return a.flags.c_contiguous
    return b.strides[-1] == b.itemsize and min(b.strides) > 0 and b.flags.aligned and columns >= 8


def narrow_product(a: Array, b: Array) -> Array:
    """`product`, by a kernel where that is faster: for a narrow operand and a large one that lies in rows."""
    if not _suits_kernel(a, b):
        return product(a, b)
    rows, columns, stack = len(a), b.shape[-1], b.reshape(-1, *b.shape[-2:])
    if a.size > b.size:  # then a padded copy of b costs little
        lanes = min(blocked.MOST_LANES, -(-columns // 8) * 8)
        stack = np.zeros((*stack.shape[:2], max(columns, lanes)))
        stack[..., :columns] = b
    else:
        lanes = min(blocked.MOST_LANES, 1 << (columns.bit_length() - 1))
    out = np.empty((len(stack), rows, stack.shape[2]))
    read_only = np.broadcast_to(np.ascontiguousarray(a), a.shape)  # so that one compiled version serves all
    blocked.multiply(read_only, *_flat_rows(stack), out, (0,) * lanes)
    return out.reshape(*b.shape[:-2], rows, -1)[..., :columns]


def _part(operand: Operand, spans: dict[str, slice]) -> Operand:
    array, term = operand
    box: tuple[Any, ...] = (*(spans.get(letter, slice(None)) for letter in term), ...)
    return array[box], term


def contract_in_tiles(
    large: Operand, others: Sequence[Operand], output: str, out: Array | None = None
) -> Array:
    """`contract`, in float64, for a first operand of any real type and layout.

    `out` may overwrite the large operand, as long as the letters that stay keep their places in it.
    """
    term = "".join(large[1][axis] for axis in memory_order(large[0]))
    large = arranged(large, term), term
    if out is None and large[0].size <= TILE_ENTRIES:
        return contract([(np.asarray(large[0], np.float64), term), *others], output, narrow_product)
    sizes: dict[str, int] = {}
    for array, letters in [large, *others]:
        sizes.update(zip(letters, array.shape, strict=True))
    summed, kept = without(term, output), only(term, output)
    if out is None:
        # New letters take the place of the summed ones, which is how a matrix product leaves them.
        place = term.index(summed[0]) if summed else 0
        layout = kept[:place] + without(output, kept) + kept[place:]
        out = arranged((np.empty([sizes.get(x, 1) for x in layout]), layout), output)
    if not large[0].size:
        out[...] = 0
        return out

    def tiles(letters: str, entries: int) -> list[dict[str, slice]]:
        return [dict(zip(letters, box, strict=True)) for box in boxes([sizes[x] for x in letters], entries)]

    depth = max(TILE_DEPTH, TILE_ENTRIES // math.prod(sizes[x] for x in kept))
    depth = min(depth, math.prod(sizes[x] for x in summed))
    layers = tiles(summed, depth)

    def contracted(spans: dict[str, slice]) -> Array:
        tile = np.asarray(_part(large, spans)[0], np.float64)
        return contract([(tile, term), *(_part(other, spans) for other in others)], output, narrow_product)

    def fill(spans: dict[str, slice]) -> None:
        total = contracted(spans | layers[0])
        for layer in layers[1:]:
            total += contracted(spans | layer)
        _part((out, output), spans)[0][...] = total

    threads.each(fill, tiles(kept, max(1, TILE_ENTRIES // depth)))
    return out
