"""Contracting a large array a tile at a time, so that it is never copied whole or widened to float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import Operand, arranged, contract, only, without
from dtn.parallel import threads
from dtn.tensors.blocks import boxes, memory_order

TILE_ENTRIES = 1 << 19
TILE_DEPTH = 1 << 11  # entries that a tile sums into each of its results, which repays adding them up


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
        return contract([(np.asarray(large[0], np.float64), term), *others], output)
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
        return contract([(tile, term), *(_part(other, spans) for other in others)], output)

    def fill(spans: dict[str, slice]) -> None:
        total = contracted(spans | layers[0])
        for layer in layers[1:]:
            total += contracted(spans | layer)
        _part((out, output), spans)[0][...] = total

    threads.each(fill, tiles(kept, max(1, TILE_ENTRIES // depth)))
    return out
