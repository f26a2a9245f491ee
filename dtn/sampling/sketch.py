"""From draws to a weighted set of distinct rows."""

import math
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.networks.design import Design
from dtn.parallel.routing import Route, fingerprints, part_of
from dtn.sampling import Sampler


class Sketch(NamedTuple):
    """This process's share of the distinct rows, with their squared weights."""

    indices: Array
    weights: Array


def _keys(indices: Array, sizes: list[int], first: int) -> Array:
    """One number for each row. Where it fits, it sorts them as the tensor's copy is sorted."""
    if math.prod(sizes) >= 2**63:
        return fingerprints(list(indices.T))
    turn = np.roll(np.arange(len(sizes)), -first)
    return np.ravel_multi_index(tuple(indices.T[turn]), [sizes[k] for k in turn])


def sketch(
    sampler: Sampler, design: Design, samples: int, rng: np.random.Generator, mode: int, by_inclusion: bool
) -> Sketch:
    """Draw `samples` rows over all processes, for the fibers along `mode`, and merge the repeats.

    A row drawn c times with probability p weighs c / (samples p). With `by_inclusion` it weighs one over
    its chance of being drawn at all: as unbiased, but a row that is sure to be drawn adds no noise.
    """
    group = design.model.group
    indices, probabilities = sampler(design, len(group.share(samples)), rng)
    if group.size > 1:
        route = Route(group, part_of(fingerprints(list(indices.T)), group.size))
        indices, probabilities = route.send(indices), route.send(probabilities)
    keys = _keys(indices, [design.model.shape[m] for m in design.modes], mode)
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=~keys[order[:1]]))
    repeats, kept = np.diff(firsts, append=len(keys)), order[firsts]
    possible = probabilities[kept] > 0  # rounding can draw a row of zeros
    kept, repeats, chances = kept[possible], repeats[possible], probabilities[kept[possible]]
    if by_inclusion:
        return Sketch(indices[kept], -1 / np.expm1(samples * np.log1p(-np.minimum(chances, 1 - 1e-16))))
    return Sketch(indices[kept], repeats / (samples * chances))
