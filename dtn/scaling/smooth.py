"""A dense tensor like a simulation's output, for measuring costs."""

import math
from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.parallel.routing import fractions, scramble
from dtn.tensors.axes import plain_axes
from dtn.tensors.blocks import Box, block_of, box_at, boxes, corner_of, shape_of
from dtn.tensors.dense import DenseTensor

TERMS = 40
NOISE = 0.01  # of the entries' root mean square


def _values(box: Box, shape: Sequence[int], seed: int) -> Array:
    terms, rng = np.arange(1, TERMS + 1), np.random.default_rng(seed)
    waves = [
        np.sqrt(2) * np.cos(2 * np.pi * (np.outer(np.r_[span] / size, terms) + rng.random(TERMS)))
        for span, size in zip(box, shape, strict=True)
    ]
    values = 1 / terms
    for wave in waves[:-1]:
        values = values[..., None, :] * wave
    numbers = np.ravel_multi_index(tuple(np.ogrid[box]), shape)
    uniform = fractions(scramble(numbers, seed))
    return values @ waves[-1].T + NOISE * np.linalg.norm(1 / terms) * math.sqrt(12) * (uniform - 0.5)


def smooth(shape: Sequence[int], seed: int, group: Group) -> DenseTensor:
    """A sum of products of waves, of which the k-th has k periods and the weight 1 / k, plus noise.

    The result does not depend on the number of processes. Every process makes this call.
    """
    axes, mine = plain_axes(shape), block_of(shape, group)
    with group.agreed():
        memory.require(group, 8 * math.prod(shape_of(mine)), f"a dense tensor of shape {tuple(shape)}")
    block = np.empty(shape_of(mine))
    for box in boxes(block.shape, 1 << 17):
        block[box] = _values(box_at(np.add(corner_of(mine), corner_of(box)), shape_of(box)), shape, seed)
    return DenseTensor.from_block(block, corner_of(mine), axes, group)
