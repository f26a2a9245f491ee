"""Fitting an array that is larger than memory from a few of its fibers. Every process makes every call.

A disk gives whole pages, so a fiber across the file's layout costs a page for each entry. Only the fibers
that are stored in one piece are read, and each serves every core.
"""

import math
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.fitting.problems.draws import gram_side
from dtn.fitting.stand_ins.models import merges_modes, wanted_network
from dtn.fitting.stand_ins.shrinking import fit_draws
from dtn.layouts.dense import DenseSource
from dtn.layouts.drawn import DrawnTensor, Draws
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.networks.network import Network
from dtn.parallel import memory, threads
from dtn.parallel.routing import Route
from dtn.storage.hdf5 import content_of, reading
from dtn.tensors.dense import DenseTensor
from dtn.tensors.pages import stored_strides

SHARE = 0.02  # of the fibers are read at first, if that is neither too few nor needless
FEWEST, PLENTY = 1.5, 100  # equations for each unknown in a row
GRID = 4  # the fewest fibers for each row of a grid
HELD_SHARE = 0.06
HELD_ENTRIES = 2048  # that short fibers must add up to, if they can, for a useful estimate of the fit
MEMORY_SHARE = 0.4


@dataclass(frozen=True)
class _Reader:
    source: DenseSource
    along: int
    seed: int

    def scattered(self, count: int, stream: int) -> Array:
        """Random fibers, among which every position of every mode is equally frequent."""
        rng = np.random.default_rng([self.seed, stream])
        return np.stack([rng.permutation(np.resize(rng.permutation(n), count)) for n in self.source.shape], 1)

    def grid(self, mode: int, others: int) -> Array:
        size = self.source.shape[mode]
        coords = np.repeat(self.scattered(others, 1 << 20 | mode), size, axis=0)
        coords[:, mode] = np.tile(np.arange(size), others)
        return coords

    def read(self, coords: Array, grid: int | None = None) -> Draws:
        """Each process reads what its block has of the fibers, and gets every Pth one whole."""
        source, group, x = self.source, self.source.group, self.source.x
        mine = coords[group.process :: group.size]
        values = np.empty((len(mine), x.shape[self.along]))
        first, length = x.offset[self.along], x.block.shape[self.along]
        longest = group.max(length)
        relative = np.delete(coords - x.offset, self.along, 1)
        inside = np.flatnonzero(
            ((relative >= 0) & (relative < np.delete(x.block.shape, self.along))).all(axis=1)
        )
        in_file_order = inside[np.lexsort(coords[inside].T[np.argsort(stored_strides(x.block))])]
        for numbers in np.array_split(in_file_order, group.max(1 + len(inside) * longest // BATCH_ENTRIES)):
            with group.agreed():
                pieces = source.fibers(
                    self.along, np.delete(coords[numbers], self.along, 1), np.arange(length)
                )
            route = Route(group, numbers % group.size)
            places = route.send(np.stack(np.broadcast_arrays(numbers // group.size, first, length), axis=1))
            pieces = route.send(np.pad(pieces, ((0, 0), (0, longest - length))))
            for start, count in np.unique(places[:, 1:], axis=0):
                alike = (places[:, 1] == start) & (places[:, 2] == count)
                values[places[alike, 0], start : start + count] = pieces[alike, :count]
        return Draws(mine, values, grid)


def _drawn(source: DenseSource, network: Network, seed: int) -> DrawnTensor | None:
    """None if memory cannot hold enough fibers."""
    x = source.x
    along = x.group.broadcast(min(np.argsort(stored_strides(x.block)), key=lambda mode: x.shape[mode] == 1))
    widths = [network.width(network.core_of(mode)) for mode in range(len(x.shape))]
    others = [mode for mode in range(len(x.shape)) if mode != along]
    # A fiber tells a row of another core as many numbers as its own core has columns.
    per_row = {mode: widths[mode] / min(widths[along], x.shape[along]) for mode in others}
    unit = max(widths[along], *(x.shape[mode] * max(1, per_row[mode]) for mode in others))
    unit = max(unit, network.unknowns(x.shape) / x.shape[along])
    fewest = max(FEWEST * unit, 2 * GRID * sum(x.shape[mode] for mode in others), 256)
    fibers, allowed = x.nnz // x.shape[along], MEMORY_SHARE * x.group.min(memory.allowance(x.group))
    room = min(fibers / 2, allowed * x.group.size / (8 * x.shape[along]))
    grams = max(8 * (threads.count() + 2) * x.shape[mode] * gram_side(widths[mode]) ** 2 for mode in others)
    if fewest > room or grams > allowed:
        return None
    count = int(min(room, max(fewest, min(SHARE * fibers, max(PLENTY * unit, 4096)))))
    reader, parts = _Reader(source, along, seed), []
    for mode in others:
        if (depth := max(GRID, math.ceil(2 * per_row[mode]))) * x.shape[mode] <= count / 2 * x.shape[
            mode
        ] / sum(x.shape[m] for m in others):
            parts.append(reader.read(reader.grid(mode, depth), mode))
    held = max(64, int(HELD_SHARE * count), min(count // 4, HELD_ENTRIES // x.shape[along]))
    rest = count - held - sum(x.group.sum(len(part.values)) for part in parts)
    parts.append(reader.read(reader.scattered(rest, 0)))
    return DrawnTensor(
        x.axes,
        x.group,
        parts,
        reader.read(reader.scattered(held, 1 << 21)),
        along,
        lambda times: reader.read(reader.scattered(count << (times - 1), times)),
        int(math.log2(room / count)),
        read_seconds=x.read_seconds,
        read_options=x.read_options,
    )


def _resumes_sampled_sweeps(x: DenseTensor, options: Options) -> bool:
    """A run that began by drawing fresh fibers for each solve goes on so."""
    if options.checkpoint is None or x.group.broadcast(content_of(options.checkpoint)) != "checkpoint":
        return False
    with x.group.agreed(), reading(options.checkpoint, "checkpoint") as root:
        schedule = root.record()["schedule"]
    return "samples" in schedule


def fit_array(x: DenseTensor, options: Options) -> Factorization:
    if not x.on_disk or options.objective.by_entry or options.normalize is not None:
        return fitted(x, options)
    if (source := DenseSource(x, [[mode] for mode in range(len(x.shape))])).readable:
        return fitted(x, options)
    before, network = x.tally.copy(), wanted_network(x.shape, options)[1]
    chooses = options.parts.adaptive and options.samples is None and options.error is None
    suits = len(x.shape) > 2 and not merges_modes(network) and options.init not in ("svd", "range")
    drawn = None
    if chooses and suits and not _resumes_sampled_sweeps(x, options):
        drawn = _drawn(source, network, options.seed)
    model = fit_draws(drawn, options) if drawn else fitted(x, options)
    assert model.run is not None
    model.run["evaluations"], model.run["bytes_read"] = x.group.sum(x.tally - before).tolist()
    return model
