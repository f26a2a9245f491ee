"""From draws to a weighted set of distinct rows."""

from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.kernels.draws import merge_repeats
from dtn.kernels.moves import move_rows
from dtn.layouts.shared_sample import SharedSample
from dtn.networks.contraction import BATCH
from dtn.networks.design import Design
from dtn.sampling import Drawn, Sampler
from dtn.tensors.entries import position_type
from dtn.tensors.ordering import sorting_order


class Sketch(NamedTuple):
    """This process's share of the distinct rows, with their squared weights.

    `everyone` has all processes' indices, and `holders` says whose share each is in.
    """

    indices: Array
    weights: Array
    everyone: Array
    holders: Array
    design: Design
    fetched: list[Drawn] | None

    def rows(self, design: Design) -> Array:
        """This share's rows of a design matrix. Every process makes this call."""
        if self.fetched is None or design.width != self.design.width:
            return design.rows(self.indices)
        network, slices = design.model.network, {}
        for mode, drawn in zip(design.modes, self.fetched, strict=True):
            core = network.core_of(mode)
            rows = np.empty((len(drawn.rows), network.width(core)), drawn.matrix.dtype)
            move_rows(drawn.matrix, drawn.rows, rows, None)
            bonds = network.bonds(core)
            slices[core] = rows.reshape(len(rows), *network.bond_shape(bonds)), BATCH + bonds
        return design.contracted(slices, len(self.indices))

    def sample(self, rows: Array) -> SharedSample:
        return SharedSample(self.design.model.group, self.everyone, self.holders, rows)


def sketch(
    sampler: Sampler, design: Design, samples: int, rng: np.random.Generator, mode: int, by_inclusion: bool
) -> Sketch:
    """Draw `samples` rows over all processes, for the fibers along `mode`, and merge the repeats.

    A row drawn c times with probability p weighs c / (samples p). With `by_inclusion` it weighs one over
    its chance of being drawn at all: as unbiased, but a row that is sure to be drawn adds no noise.
    """
    group, sizes = design.model.group, [design.model.shape[m] for m in design.modes]
    indices, probabilities, fetched = sampler(design, len(group.share(samples)), rng)
    possible = np.flatnonzero(probabilities > 0)  # rounding can draw a row of zeros

    # Every process needs every fiber's indices anyway. Shares are padded, so their lengths need no call.
    room = len(possible) if group.size == 1 else -(-samples // group.size) + 1
    share: Array = np.empty((1, len(sizes), room), position_type(max(sizes) + 1))
    share[0, :, : len(possible)] = indices.take(possible, axis=0).T
    share[0, :, len(possible) :] = np.array(sizes)[:, None]
    columns = group.concatenate(share, np.ones(group.size, np.int64)).swapaxes(0, 1).reshape(len(sizes), -1)

    # They are sorted as the tensor's copy is, so that the searches for them stay in cache.
    order = sorting_order([columns[(mode + k) % len(sizes)] for k in range(len(sizes))])
    order = order[: len(order) - np.count_nonzero(columns[0] == sizes[0])]
    # Any process that drew a row can hold it. Always taking the first would give the heavy ones to one.
    (chosen, repeats), everyone = np.empty((2, len(order)), np.int64), np.empty_like(columns)
    count = merge_repeats(columns, order, chosen, repeats, everyone)
    holders = chosen[:count] // max(1, room)

    mine = np.flatnonzero(holders == group.process)
    kept = possible.take(chosen.take(mine) - group.process * room)
    chances = probabilities.take(kept)
    if by_inclusion:
        weights = -1 / np.expm1(samples * np.log1p(-np.minimum(chances, 1 - 1e-16)))
    else:
        weights = repeats.take(mine) / (samples * chances)
    fetched = None if fetched is None else [drawn.at(kept) for drawn in fetched]
    return Sketch(indices.take(kept, axis=0), weights, everyone[:, :count].T, holders, design, fetched)
